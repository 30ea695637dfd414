"""Who may use the server: checks of a browser's Origin, of API keys and of short-lived tokens.

A backend gives a browser a token in place of a key. The token is a JSON Web Token, signed with HMAC-SHA-256.
The signing secret is derived from the API key that asked for the token. So servers store no tokens, and any
server that has that key accepts them.
"""

import hmac
import ipaddress
import logging
import secrets
import time
import zlib
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from pydantic import BaseModel, FiniteFloat
from starlette.requests import HTTPConnection

from ced.errors import ServingError
from ced.support.environment import is_loopback

KEY_SCHEMES = ("bearer", "token")
KEY_SUBPROTOCOL_PREFIX = "openai-insecure-api-key."
# The websockets that a token opens. Everything else needs a key.
STREAM_PATHS = ("/v1/stream", "/v1/listen", "/v2/listen", "/v1/realtime")

# OpenAI's JavaScript SDK runs in a browser only if its key has this prefix.
CLIENT_SECRET_PREFIX = "ek_"
MAX_TOKEN_CHARACTERS = 7_000  # a token travels in a header, which most servers and proxies limit to 8 KiB
MAX_SESSION_BYTES = 2**18
SHORT_KEY_CHARACTERS = 20

_HEADER = "eyJhbGciOiJIUzI1NiIsInR5cCI6IkpXVCJ9"  # {"alg":"HS256","typ":"JWT"}. No other is accepted
_VERSION = b"ced token 1"  # part of each secret, so a new format cannot be mistaken for this one

log = logging.getLogger("ced.serving")


@dataclass(frozen=True)
class Token:
    expires_at: float
    session: bytes = b""  # the settings in one of OpenAI's client secrets, as JSON


@dataclass(frozen=True)
class Caller:
    """The key or the token that a client gave. On a server without keys, both may be empty."""

    key: str = field(default="", repr=False)
    token: Token | None = field(default=None, repr=False)


def check_origin(connection: HTTPConnection, allowed_origins: Sequence[str], has_keys: bool) -> None:
    """Refuse other sites' pages. A browser lets any page open a websocket, but names its site in Origin."""
    origin = connection.headers.get("origin")
    if origin is None:
        return
    allowed = {entry.rstrip("/").lower() for entry in allowed_origins}
    if "*" in allowed or origin.lower() in allowed or _is_own_page(connection, origin, has_keys):
        return
    raise ServingError("forbidden_origin", f"pages from {origin} may not use this server: see --allow-origin")


def _is_own_page(connection: HTTPConnection, origin: str, has_keys: bool) -> bool:
    try:
        page = urlsplit(origin.lower())
    except ValueError:
        return False
    if not page.hostname or page.netloc != connection.headers.get("host", "").lower():
        return False
    # Any site can point its own name at this server (DNS rebinding), and then only a key keeps it out.
    return has_keys or is_loopback(page.hostname) or _is_ip_literal(page.hostname)


def _is_ip_literal(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


def identify(connection: HTTPConnection, keys: Sequence[str], signer: "Signer", require_key: bool) -> Caller:
    """Check the client's key or token. With `require_key`, a server without keys serves only loopback."""
    reached_at, _ = connection.scope.get("server") or ("", None)
    if not keys and require_key and not is_loopback(reached_at):
        message = "this server has no API key, so it serves only its own machine: set CED_API_KEY there"
        raise ServingError("unauthorized", message)
    offered = list(_offered_keys(connection))
    for offer in (each.encode(errors="replace") for each in offered):
        for key in keys:
            if hmac.compare_digest(offer, key.encode()):
                return Caller(key=key)
    if token := next(filter(None, map(signer.verified, offered)), None):
        _check_token(connection, token)
        return Caller(token=token)
    if not keys:
        return Caller()
    if any(map(looks_like_token, offered)):
        raise ServingError("unauthorized", "the token is damaged, or no key of this server signed it")
    raise ServingError("unauthorized", "the API key is wrong" if offered else "this server needs an API key")


def _check_token(connection: HTTPConnection, token: Token) -> None:
    if time.time() >= token.expires_at:
        raise ServingError("unauthorized", "the token has expired")
    scope = connection.scope
    path = scope["path"].removeprefix(scope.get("root_path", "").rstrip("/"))
    if scope["type"] != "websocket" or path not in STREAM_PATHS:
        raise ServingError("unauthorized", "a token only opens a live stream: this needs an API key")


def _offered_keys(connection: HTTPConnection) -> Iterator[str]:
    scheme, _, key = connection.headers.get("authorization", "").partition(" ")
    if scheme.lower() in KEY_SCHEMES:
        yield key.strip()
    if key := connection.query_params.get("api_key", ""):
        yield key
    # A page cannot set a websocket's headers, but it can offer subprotocols.
    previous = ""
    for name in connection.scope.get("subprotocols", ()):
        if previous.lower() in KEY_SCHEMES:
            yield name
        elif name.startswith(KEY_SUBPROTOCOL_PREFIX):
            yield name.removeprefix(KEY_SUBPROTOCOL_PREFIX)
        previous = name


class _Claims(BaseModel, strict=True):
    exp: FiniteFloat
    jti: str  # random, so that no two tokens are equal
    kid: str  # identifies the API key
    session: str = ""  # compressed, then in base64


class Signer:
    def __init__(self, keys: Sequence[str]) -> None:
        """A server without keys signs with the empty key, which no server with keys accepts."""
        self._secrets = {_key_id(key): _secret(key) for key in keys or [""]}
        self._has_warned = False

    def mint(self, key: str, token: Token) -> str:
        if 0 < len(key) < SHORT_KEY_CHARACTERS and not self._has_warned:
            self._has_warned = True
            log.warning("warning: a short API key signed a token, whose holder can test guesses at that key")
        session = _encode(zlib.compress(token.session, 9)) if token.session else ""
        claims = _Claims(exp=token.expires_at, jti=secrets.token_hex(8), kid=_key_id(key), session=session)
        signed = f"{_HEADER}.{_encode(claims.model_dump_json(exclude_defaults=True).encode())}"
        text = f"{signed}.{_signature(_secret(key), signed)}"
        if len(text) > MAX_TOKEN_CHARACTERS or len(token.session) > MAX_SESSION_BYTES:
            message = f"the session's settings do not fit a token of {MAX_TOKEN_CHARACTERS} characters"
            raise ServingError("too_large", f"{message}: send long lists of keywords in session.update")
        return text

    def verified(self, text: str) -> Token | None:
        """The token in `text`, or None if none of the keys signed it. The caller must check its expiry."""
        if not (looks_like_token(text) and text.isascii() and len(text) < 2 * MAX_TOKEN_CHARACTERS):
            return None
        signed, _, signature = text.removeprefix(CLIENT_SECRET_PREFIX).rpartition(".")
        try:
            claims = _Claims.model_validate_json(_decode(signed.partition(".")[2]))
            secret = self._secrets.get(claims.kid)
            if secret is None or not hmac.compare_digest(signature, _signature(secret, signed)):
                return None
            session = zlib.decompressobj().decompress(_decode(claims.session), MAX_SESSION_BYTES)
        except (ValueError, zlib.error):
            return None
        return Token(claims.exp, session)


def looks_like_token(text: str) -> bool:
    return text.removeprefix(CLIENT_SECRET_PREFIX).startswith(f"{_HEADER}.")


def _secret(key: str) -> bytes:
    return hmac.digest(key.encode(), _VERSION, "sha256")


def _key_id(key: str) -> str:
    return _encode(hmac.digest(key.encode(), _VERSION + b" id", "sha256")[:12])


def _signature(secret: bytes, signed: str) -> str:
    return _encode(hmac.digest(secret, signed.encode(), "sha256"))


def _encode(data: bytes) -> str:
    return urlsafe_b64encode(data).rstrip(b"=").decode()


def _decode(text: str) -> bytes:
    return urlsafe_b64decode(text + "==")
