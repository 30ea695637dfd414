"""Turns training clips into scenes. Sentence ends inside a clip are model-labelled, by ced's full stops."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scenes import LAST_PAUSE_SECONDS, Scene, Word, with_pauses

import ced
from ced.audio.units import SAMPLE_RATE, Samples
from ced.data.clips import Clip
from ced.text.transcript import spelled_words
from ced.training.acoustics import in_room, over_telephone

_WORDS_FOR_A_PAUSE = 8  # on average, one pause is inserted for this many words
_LEAST_GAP_SECONDS = 0.25  # in LibriSpeech, a full stop with a shorter gap after it gives no label
_STOPS, _TITLES = tuple(".?!。？！"), ("Mr.", "Mrs.", "Dr.", "St.")  # noqa: RUF001
_PATIENT = {"chunk_ms": 1280, "look_ahead_ms": 680, "endpoint_ms": 3000}


def training_scene(model: ced.Model, clip: Clip, random: np.random.Generator) -> Scene | None:
    samples = clip.read(SAMPLE_RATE)[0]
    events = model.events(samples, language=clip.language, **_PATIENT)
    heard = spelled_words([event for event in events if isinstance(event, ced.Commit)])
    if not heard:
        return None
    words = _book_words(clip, heard) if clip.words else _sentence_words(heard, samples)
    pauses = [
        (word.end + random.uniform(0, 0.03), random.uniform(0.4, 1.0))
        for word in words[:-1]
        if word.ends_turn is False and random.random() < 1 / _WORDS_FOR_A_PAUSE
    ]
    # Half of the ends are cut as close to the word as an inserted pause is, so the cut gives no hint.
    ends = [word.end + random.choice([random.uniform(0, 0.03), 0.2]) for word in words if word.ends_turn]
    if words[-1].ends_turn:
        samples = samples[: round(ends[-1] * SAMPLE_RATE)]
    pauses += [(end, LAST_PAUSE_SECONDS / 3) for end in ends]
    scene = with_pauses(Scene(samples, words, clip.language), pauses, room_tone=random.random() < 0.6)
    if random.random() < 0.15:
        scene = replace(scene, samples=in_room(scene.samples, random))
    return replace(scene, samples=over_telephone(scene.samples)) if random.random() < 0.2 else scene


def _book_words(clip: Clip, heard: Sequence[ced.Word]) -> list[Word]:
    """LibriSpeech's training clips were cut at any pause, so their ends say nothing."""
    stops = [word.end for word in heard if _has_stop(word)]
    words = []
    for word, following in zip(clip.words, clip.words[1:], strict=False):
        is_marked = any(word.start <= stop <= following.start + 0.1 for stop in stops)
        is_clear = not is_marked or following.start - word.end >= _LEAST_GAP_SECONDS
        words.append(Word(word.end, is_marked if is_clear else None))
    return [*words, Word(clip.words[-1].end, None)]


def _sentence_words(heard: Sequence[ced.Word], samples: Samples) -> list[Word]:
    """A clip without word times is one sentence or answer."""
    inner = [
        Word(_quietest(samples, word.end - 0.02, word.end + 0.1), None if _has_stop(word) else False)
        for word in heard[:-1]
    ]
    return [*inner, Word(_end_of_sound(samples, heard[-1]), True)]


def _has_stop(word: ced.Word) -> bool:
    return word.text.rstrip('"”»').endswith(_STOPS) and word.text not in _TITLES


def _levels(samples: Samples, start: float, stop: float) -> Samples:
    """The level of each hundredth of a second."""
    own = np.pad(samples, (0, SAMPLE_RATE))[max(round(100 * start), 0) * 160 : round(100 * stop) * 160]
    return own.reshape(-1, 160).std(1)


def _quietest(samples: Samples, start: float, stop: float) -> float:
    return start + int(_levels(samples, start, stop).argmin()) / 100


def _end_of_sound(samples: Samples, word: ced.Word) -> float:
    levels = _levels(samples, word.start, word.end + 0.35)
    return max(word.start + (int(np.flatnonzero(levels >= 0.05 * levels.max())[-1]) + 1) / 100, word.end)
