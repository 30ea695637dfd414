"""What Deepgram's endpoints share: metadata, the format of words, opening a session, and /v1/auth/grant."""

import hashlib
import time
import unicodedata
import uuid
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import partial
from statistics import fmean
from typing import Any, TypeVar

from pydantic import BaseModel, Field, ValidationError
from starlette.routing import BaseRoute
from starlette.websockets import WebSocket

from ced import __version__
from ced.errors import ServingError
from ced.events import Word
from ced.model import Model
from ced.serving import sockets
from ced.serving.auth import Token
from ced.serving.deepgram.options import RAW_ENCODINGS, CommonOptions, Options
from ced.serving.service import Service
from ced.serving.session import Session
from ced.serving.sockets import Message
from ced.serving.uploads import token_route
from ced.support.validation import plain_cause
from ced.text.scripts import is_unspaced

OptionsT = TypeVar("OptionsT", bound=CommonOptions)

DEFAULT_TOKEN_SECONDS = 30


class Call:
    """The metadata of one websocket connection or HTTP request."""

    def __init__(self, model: Model) -> None:
        self.request_id, self.channels = str(uuid.uuid4()), 1
        self.audio_digest = hashlib.sha256()
        self._created = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        self._about: Message = {}
        self.metadata: Message = {
            "request_id": self.request_id,
            "model_info": {"name": model.name, "version": __version__, "arch": "ced"},
            "model_uuid": str(uuid.uuid5(uuid.NAMESPACE_OID, model.fingerprint)),
        }

    def describe(self, options: Options) -> None:
        """Add the client's `tag` and `extra` to the metadata, with a warning for each ignored parameter."""
        extra = dict(each.partition(":")[::2] for each in options.extra)
        warnings = [{"parameter": name, "type": "ignored", "message": why} for name, why in options.ignored()]
        about = {"tags": options.tag, "extra": extra, "warnings": warnings}
        self._about = {name: value for name, value in about.items() if value}
        self.metadata |= self._about

    def summary(self, seconds: float) -> Message:
        return {
            "transaction_key": "deprecated",
            "request_id": self.request_id,
            "sha256": self.audio_digest.hexdigest(),
            "created": self._created,
            "duration": seconds,
            "channels": self.channels,
            **self._about,
        }

    def refusal(self, error: ServingError) -> Message:
        code = "INVALID_AUTH" if error.code == "unauthorized" else error.code.upper()
        return {"err_code": code, "err_msg": error.message, "request_id": self.request_id}


def word_record(word: Word, options: Options) -> Message:
    record = {
        "word": unpunctuated(word.text),
        "start": word.start,
        "end": word.end,
        "confidence": word.confidence,
    }
    record |= {} if word.speaker is None else {"speaker": word.speaker}
    return {**record, "punctuated_word": word.text} if options.is_punctuated else record


def mean_confidence(words: Sequence[Message]) -> float:
    return round(fmean(word["confidence"] for word in words), 4) if words else 0.0


def styled_text(text: str, options: Options) -> str:
    """The text with or without punctuation, as asked. A dictated line break is not stripped."""
    return text.strip(" ") if options.is_punctuated else unpunctuated(text)


def unpunctuated(text: str) -> str:
    """Lower case, and with no punctuation but that inside a word or a number, as in "don't" and "3.5"."""
    padded = f" {text.lower()} "
    kept = (
        character
        for before, character, after in zip(padded, padded[1:], padded[2:], strict=False)
        if not is_punctuation(character)
        or (character in "'’-.,:/" and before.isalnum() and after.isalnum())
        or (character == "-" and after.isdigit())
    )
    return " ".join("".join(kept).split())


def opens_word(text: str) -> bool:
    """Whether a commit's text starts a new word, and does not continue or punctuate the last one."""
    return text[0].isspace() or (is_unspaced(text[0]) and not is_punctuation(text[0]))


def is_punctuation(character: str) -> bool:
    return unicodedata.category(character).startswith("P") and character not in "%&@#*"


async def admit(
    service: Service, websocket: WebSocket, call: Call, protocol: str, options_class: type[OptionsT]
) -> tuple[Session, OptionsT] | None:
    """Open a session with the options in the query. If that fails, refuse the handshake and return None."""
    try:
        service.authorize(websocket)
        with service.reporting():
            options = options_class.from_query(websocket.query_params)
            settings = options.stream_settings(service.default_settings)
            await service.prepare(settings)
        return service.open(protocol, **settings), options
    except ServingError as error:
        await sockets.deny(websocket, error, call.refusal(error))
        return None


async def put_media(session: Session, options: CommonOptions, media: bytes) -> None:
    if not media:  # Deepgram's older clients close with an empty message
        session.put_end()
    else:
        await session.put_audio(_past_wav_header(media) if options.encoding in RAW_ENCODINGS else media)


def _past_wav_header(audio: bytes) -> bytes:
    """Deepgram lets a client declare raw samples and then send a WAV file of them, and many do."""
    if audio[:4] == b"RIFF" and audio[8:12] == b"WAVE" and (at := audio.find(b"data", 12)) > 0:
        return audio[at + 8 :]
    return audio


class _Grant(BaseModel, strict=True):
    ttl_seconds: float | None = Field(None, ge=1, le=3600, allow_inf_nan=False)


def routes(service: Service) -> list[BaseRoute]:
    def refusal(error: ServingError) -> Message:
        return Call(service.model).refusal(error)

    return [token_route(service, "/v1/auth/grant", partial(_grant, service), refusal)]


def _grant(service: Service, key: str, body: dict[str, Any]) -> Message:
    if unknown := [name for name in body if name not in _Grant.model_fields]:
        raise ServingError("bad_settings", f"a grant takes only ttl_seconds, not {unknown[0]!a:.40}")
    try:
        seconds = _Grant.model_validate(body).ttl_seconds or DEFAULT_TOKEN_SECONDS
    except ValidationError as error:
        raise ServingError("bad_settings", f"ttl_seconds: {plain_cause(error)}") from None
    token = service.signer.mint(key, Token(round(time.time() + seconds, 3)))
    # Clients in typed languages expect a whole number here.
    return {"access_token": token, "expires_in": int(seconds) if seconds % 1 == 0 else seconds}
