"""The server's address and certificate, checked before the model takes seconds to load."""

import errno
import socket
import ssl
from dataclasses import dataclass
from pathlib import Path

from ced.errors import SettingsError

DEAD_PEER_MS = 120_000
BACKLOG = 2048


@dataclass(frozen=True)
class Address:
    socket: socket.socket
    tls_cert: Path | None = None
    tls_key: Path | None = None

    @property
    def host(self) -> str:
        return self.socket.getsockname()[0]

    @property
    def url(self) -> str:
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)
        host = f"[{host}]" if ":" in host else host
        return f"{'https' if self.tls_cert else 'http'}://{host}:{self.socket.getsockname()[1]}"


def bind(host: str, port: int, tls_cert: Path | None = None, tls_key: Path | None = None) -> Address:
    """Port 0 takes any free port. Connections wait in the backlog until the server starts."""
    _check_certificate(tls_cert, tls_key)
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=BACKLOG
        )
    except OSError as error:
        cause = (
            "it is in use, so choose another --port" if error.errno == errno.EADDRINUSE else error.strerror
        )
        raise SettingsError(f"cannot listen on {host}:{port}: {cause}") from None
    # Connections inherit both. A commit must not wait for the acknowledgement of the partial before it,
    # and a peer that has stopped taking bytes would otherwise keep its socket for ever.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if hasattr(socket, "TCP_USER_TIMEOUT"):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, DEAD_PEER_MS)
    return Address(listener, tls_cert, tls_key)


def _check_certificate(cert: Path | None, key: Path | None) -> None:
    if cert is None:
        if key is not None:
            raise SettingsError("--tls-key needs --tls-cert")
        return
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(cert, key, password="")
    except ssl.SSLError:
        raise SettingsError(
            f"{cert} and {key or cert} are not a PEM certificate and its unencrypted key"
        ) from None
    except OSError as error:
        raise SettingsError(f"cannot read {cert} or {key or cert}: {error.strerror}") from None
