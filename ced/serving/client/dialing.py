"""Opens one connection to /v1/stream. Every failure becomes a `ServingError` of one line."""

import asyncio
import json
from collections.abc import Mapping
from ssl import SSLContext
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import InvalidStatus, WebSocketException

from ced.errors import ServingError, SettingsError
from ced.events import answers_command, event_from_dict
from ced.settings import EXTRAS, LIST_SETTINGS, SETTINGS, check_changes
from ced.support.environment import is_loopback

STREAM_PATH = "/v1/stream"
OPEN_SECONDS = 30.0
CLOSE_SECONDS = 2.0

_SCHEMES = {"ws": "ws", "http": "ws", "wss": "wss", "https": "wss"}


def stream_url(url: str, query: Mapping[str, Any]) -> str:
    """The stream's URL with its query, from `host:port` or a server's http, https, ws or wss address."""
    try:
        parts = urlsplit(url if "://" in url else f"ws://{url}")
        usable = parts.scheme in _SCHEMES and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable:
        shown = url.partition("?")[0]  # the query may hold a key
        raise SettingsError(f"{shown!r} is not a server's address, such as ws://127.0.0.1:8000")
    path = parts.path.rstrip("/").removesuffix(STREAM_PATH) + STREAM_PATH
    given = {name: json.dumps(value) if isinstance(value, bool) else value for name, value in query.items()}
    merged = dict(parse_qsl(parts.query))
    merged |= {name: value for name, value in given.items() if value is not None}
    return f"{_SCHEMES[parts.scheme]}://{parts.netloc}{path}?{urlencode(merged)}"


async def dial(
    address: str, settings: Mapping[str, Any], api_key: str | None, ssl: SSLContext | None
) -> tuple[ClientConnection, dict[str, Any]]:
    """An open connection and its `ready` message."""
    # A URL has too little room for lists and voices, so they follow in a `configure`.
    later = check_changes(**{name: settings.get(name) for name in LIST_SETTINGS})
    later |= {
        extra: SETTINGS[name].check(settings[extra]) for extra, name in EXTRAS.items() if settings.get(extra)
    }
    in_query = {**settings, **dict.fromkeys((*LIST_SETTINGS, *EXTRAS, "voices"))}
    # Dictation must wait for its commands too, since the server refuses it in a language that has none.
    if settings.get("dictation") and later.get("dictation_commands"):
        in_query["dictation"], later["dictation"] = False, True
    url = stream_url(address, in_query)
    parts = urlsplit(url)
    options: dict[str, Any] = {"ssl": ssl} if ssl else {}
    if is_loopback(parts.hostname or ""):
        options["proxy"] = None
    try:
        connection = await connect(
            url,
            additional_headers={"Authorization": f"Bearer {api_key}"} if api_key else None,
            compression=None,
            open_timeout=OPEN_SECONDS,
            close_timeout=CLOSE_SECONDS,
            **options,
        )
        try:
            async with asyncio.timeout(OPEN_SECONDS):
                ready = _check_ready(json.loads(await connection.recv()))
                if changes := later | _voices(settings.get("voices"), ready):
                    await _configure(connection, changes)
                return connection, ready | json.loads(json.dumps(later))  # JSON turns tuples into lists
        except BaseException:
            await connection.close()
            raise
    except InvalidStatus as error:
        cause = f"it answered with HTTP {error.response.status_code}"
    except ConnectionRefusedError:
        cause = "nothing listens there. Start a server with `ced serve`"
    except (OSError, ValueError, WebSocketException) as error:
        cause = str(error) or "it did not answer in time"
    raise ServingError("connection", f"cannot stream to {parts.netloc.rpartition('@')[2]}: {cause}")


def _voices(earlier: str | None, ready: Mapping[str, Any]) -> dict[str, str]:
    """The `voices` of the first `configure`. Even an empty string turns the server's `voices` notices on.

    `ready` says whether the stream has speakers, because the server's defaults may have turned them on.
    """
    can_send = "voices" in ready and ready["speakers"] and not ready["multichannel"]
    return {"voices": earlier or ""} if earlier or can_send else {}


async def _configure(connection: ClientConnection, changes: Mapping[str, Any]) -> None:
    await connection.send(json.dumps({"type": "configure", **changes}, ensure_ascii=False))
    while not answers_command(event_from_dict(record := json.loads(await connection.recv()))):
        if record.get("type") == "error":
            raise error_from_dict(record)


def error_from_dict(record: Mapping[str, Any]) -> ServingError:
    return ServingError(str(record.get("code")), str(record.get("message")), fatal=record.get("fatal", True))


def _check_ready(record: Any) -> dict[str, Any]:
    kind = record.get("type") if isinstance(record, dict) else None
    if kind == "error":
        raise error_from_dict(record)
    if kind != "ready":
        raise ValueError("it is not a ced server")
    return record
