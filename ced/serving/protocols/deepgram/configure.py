"""Deepgram's Configure message, which gets exactly one answer."""

from typing import Any

from pydantic import BaseModel, StrictBool, ValidationError

from ced.client.faults import ServingError
from ced.errors import SettingsError
from ced.serving.protocols.deepgram.options import refuse_unsupported
from ced.serving.protocols.deepgram.records import Message
from ced.serving.sessions.session import Session
from ced.support.validation import plain_cause


class _Configure(BaseModel, extra="ignore"):
    keyterms: list[str] | None = None
    features: dict[str, StrictBool] | None = None
    # These are not Deepgram's.
    prompt: str | None = None
    language: str | None = None
    endpoint_ms: int | None = None


async def configure(session: Session, message: dict[str, Any], request_id: str) -> Message:
    """What a query may not ask for is refused here too. Other features than `numerals` are ignored."""
    try:
        asked = _Configure.model_validate(message)
    except ValidationError as error:
        name = error.errors()[0]["loc"][0]
        raise ServingError("bad_message", f"Configure's {name} is wrong: {plain_cause(error)}") from None
    changes = asked.model_dump(exclude={"features"}) | {"numerals": (asked.features or {}).get("numerals")}
    try:
        refuse_unsupported([*message.items(), *(asked.features or {}).items()])
        if all(value is None for value in changes.values()):
            raise SettingsError(f"Configure changes none of {', '.join(changes)}")
        settings = await session.put_configure(**changes)
    except (SettingsError, ServingError) as error:
        code = "KEYTERM_LIMIT_EXCEEDED" if asked.keyterms and "keyterms" in str(error) else "INTERNAL_ERROR"
        failure = {"code": f"CONFIGURE_{code}", "description": str(error)}
        return {"type": "ConfigureFailure", "request_id": request_id, **failure}
    terms = {} if asked.keyterms is None else {"keyterms": list(settings.keyterms)}
    return {"type": "ConfigureSuccess", "request_id": request_id, **terms}
