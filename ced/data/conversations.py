"""Who spoke in a clip, from its manifest's `turns` and `rttm_filepath`."""

from pathlib import Path

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from ced.data.clips import Clip, CorpusError
from ced.data.textfiles import errors_at, read_text


class Turn(BaseModel, coerce_numbers_to_str=True, allow_inf_nan=False):
    speaker: str
    text: str = ""
    start: float | None = Field(None, ge=0)
    end: float | None = Field(None, ge=0)


_TURNS = TypeAdapter(list[Turn])


def spoken_turns(clip: Clip) -> list[Turn]:
    """In the order of the clip's text. A table's cell holds them as JSON."""
    turns = clip.extra.get("turns") or []
    try:
        return _TURNS.validate_json(turns) if isinstance(turns, str) else _TURNS.validate_python(turns)
    except ValidationError:
        raise CorpusError(f"{clip.id}: turns must be a list, each with a speaker and its text") from None


def timed_turns(clip: Clip) -> list[tuple[str, float, float]]:
    """Each speaker, start and end: from the turns if all have times, or else from the RTTM file."""
    turns = spoken_turns(clip)
    timed = [(each.speaker, each.start, each.end) for each in turns if each.start is not None and each.end]
    if timed and len(timed) == len(turns):
        return timed
    if not (name := str(clip.extra.get("rttm_filepath") or "").replace("\\", "/")):
        return []
    places = [*(folder / name for folder in clip.audio.parents), Path(name)]  # one is the manifest's
    path, offset = next((place for place in places if place.is_file()), Path(name)), clip.offset or 0
    rows = [(number, line.split()) for number, line in enumerate(read_text(path).split("\n"), 1)]
    rows = [(number, row) for number, row in rows if row[:1] == ["SPEAKER"]]
    found = []
    is_shared = len({tuple(row[1:2]) for _, row in rows}) > 1
    for number, row in (each for each in rows if not is_shared or each[1][1:2] == [clip.audio.stem]):
        with errors_at(path, number):
            if len(row) < 8:
                raise ValueError("an RTTM line has its speaker in the eighth field")
            turn = Turn(speaker=row[7], start=float(row[3]), end=float(row[3]) + float(row[4]))
        found.append((turn.speaker, (turn.start or 0) - offset, (turn.end or 0) - offset))
    return found
