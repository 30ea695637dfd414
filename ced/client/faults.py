"""Why a server refuses or ends a stream. Each protocol puts the same faults into its own shape."""

from ced.errors import CedError

# code: (HTTP status, websocket close code)
_STATUSES = {
    "unauthorized": (401, 1008),
    "forbidden_origin": (403, 1008),
    "bad_settings": (400, 1008),
    "bad_message": (400, 1008),
    "bad_audio": (400, 1007),
    "too_large": (413, 1009),
    "busy": (503, 1013),
    "idle_timeout": (408, 1008),
    "slow_reader": (408, 1008),
    "shutting_down": (503, 1012),
    "internal": (500, 1011),
}
CODES = tuple(_STATUSES)
MAX_MESSAGE_CHARACTERS = 500  # messages quote what the client sent


class ServingError(CedError):
    """`code` is one of `CODES`, or `connection` for a server that the client cannot reach."""

    def __init__(self, code: str, message: str, *, fatal: bool = True) -> None:
        super().__init__(message[:MAX_MESSAGE_CHARACTERS])
        self.code = code
        self.message = str(self)
        self.fatal = fatal
        self.http_status, self.close_code = _STATUSES.get(code, _STATUSES["internal"])
