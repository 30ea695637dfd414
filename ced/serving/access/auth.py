"""Who may use the server: a browser's Origin, and API keys."""

import hmac
import ipaddress
from collections.abc import Iterator, Sequence
from urllib.parse import urlsplit

from starlette.requests import HTTPConnection

from ced.client.faults import ServingError
from ced.support.machine import is_loopback

KEY_SCHEMES = ("bearer", "token")
KEY_SUBPROTOCOL_PREFIX = "openai-insecure-api-key."


def check_origin(connection: HTTPConnection, allowed_origins: Sequence[str], has_keys: bool) -> None:
    """Browsers let any site open a websocket to any address, and say which site did in Origin."""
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


def check_key(connection: HTTPConnection, keys: Sequence[str], require_key: bool) -> None:
    """With `require_key`, a server that has no keys answers only at a loopback address."""
    if not keys:
        reached_at, _ = connection.scope.get("server") or ("", None)
        if require_key and not is_loopback(reached_at):
            message = "this server has no API key, so it serves only its own machine: set CED_API_KEY there"
            raise ServingError("unauthorized", message)
        return
    offered = [key.encode(errors="replace") for key in _offered_keys(connection)]
    if not any(hmac.compare_digest(offer, key.encode()) for offer in offered for key in keys):
        raise ServingError(
            "unauthorized", "the API key is wrong" if offered else "this server needs an API key"
        )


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
