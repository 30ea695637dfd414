"""A stream's `Voices` as a string, which a client keeps and hands to a later stream.

The string is `ced-voices-VERSION.MODEL.BODY`. MODEL is the start of the speaker model's fingerprint. BODY is
base64 of a checksum, a header, and a row for each embedding. A client may send any string, so every value is
checked.
"""

import struct
import zlib
from base64 import urlsafe_b64decode, urlsafe_b64encode
from functools import lru_cache

import numpy as np

from ced.audio.units import SAMPLE_RATE
from ced.engine.speaker_model import SpeakerModel
from ced.errors import VoicesError
from ced.settings import MAX_SPEAKERS
from ced.speakers.voices import RECENT_WINDOWS, Embedding, Voices

MAX_CHARACTERS = 200_000  # CAM++ needs at most 34,000

_NAME, _VERSION = "ced-voices-", "1"
_HEADER = struct.Struct("<fBBB")  # the noise, the count of numbers given, the last speaker, the settled rows
_NO_NUMBER = -1
_SECONDS_RANGE, _NOISE_RANGE, _MAX_COORDINATE = (0.1, 1e9), (1e-3, 100), 100


def save_voices(voices: Voices, model: SpeakerModel) -> str:
    held = [*voices.settled.values(), *voices.recent]
    rows = [(_NO_NUMBER if each.number is None else each.number, each.seconds, each.point) for each in held]
    body = _HEADER.pack(voices.noise, voices.numbers_given, voices.speaker, len(voices.settled))
    body += np.array(rows, _row_type(model)).tobytes()
    return f"{_NAME}{_VERSION}.{_model_name(model)}.{urlsafe_b64encode(_checksum(body) + body).decode()}"


def load_voices(state: object, model: SpeakerModel, max_speakers: int) -> Voices:
    """Reads a saved string. An empty one has no voices.

    If it has more than `max_speakers` speakers, they all keep their numbers, but no new speaker is added.
    """
    if state == "":
        return Voices(max_speakers)
    if not isinstance(state, str) or not state.startswith(_NAME):
        raise VoicesError("voices must be the string that an earlier stream gave")
    if len(state) > MAX_CHARACTERS:
        raise VoicesError(f"voices has {len(state)} characters: the limit is {MAX_CHARACTERS}")
    version, model_name, body, *_ = *state.removeprefix(_NAME).split(".", 2), "", ""
    if version != _VERSION:
        raise VoicesError("these voices come from another version of ced")
    if body and model_name != _model_name(model):
        raise VoicesError("these voices come from another speaker model")
    try:
        return _read(urlsafe_b64decode(body), _row_type(model), max_speakers)
    except (ValueError, struct.error):
        raise VoicesError("these voices are damaged") from None


def _read(data: bytes, row_type: np.dtype, max_speakers: int) -> Voices:
    checksum, body = data[:4], data[4:]
    noise, given, speaker, settled_rows = _HEADER.unpack_from(body)
    rows = np.frombuffer(body, row_type, offset=_HEADER.size)
    held = [
        Embedding(
            point.astype(np.float32), float(seconds), None if number < 0 else int(number), is_restored=True
        )
        for number, seconds, point in rows
    ]
    settled = {each.number: each for each in held[:settled_rows] if each.number is not None}
    if not (
        checksum == _checksum(body)
        and len(settled) == settled_rows
        and len(held) <= settled_rows + RECENT_WINDOWS
        and speaker < max(given, 1) <= MAX_SPEAKERS
        and _are_within(noise, *_NOISE_RANGE)
        and _are_within(rows["number"], _NO_NUMBER, given - 1)
        and _are_within(rows["seconds"], *_SECONDS_RANGE)
        and _are_within(rows["point"], -_MAX_COORDINATE, _MAX_COORDINATE)
    ):
        raise ValueError
    most = max(max_speakers, given)
    return Voices(most, settled, held[settled_rows:], noise=noise, numbers_given=given, speaker=speaker)


def _are_within(values: np.ndarray | float, low: float, high: float) -> bool:
    """Whether all the values are in this range. NaN is not."""
    return bool(np.all((values >= low) & (values <= high)))


def _checksum(body: bytes) -> bytes:
    return zlib.crc32(body).to_bytes(4, "little")


def _model_name(model: SpeakerModel) -> str:
    model.open()
    return str(model.fingerprint)[:16]


@lru_cache(maxsize=1)
def _row_type(model: SpeakerModel) -> np.dtype:
    """An ONNX file need not declare the width of its embeddings, so the model is run once."""
    width = len(model.embed(np.zeros(SAMPLE_RATE // 2, np.float32)))
    return np.dtype([("number", "i1"), ("seconds", "<f4"), ("point", "<f2", (width,))])
