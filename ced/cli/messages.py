"""Messages for the user. They go to standard error, so that standard output holds only results."""

import re
import sys

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Removes the control characters that a terminal would obey."""
    return _CONTROLS.sub("", text)


def clock(seconds: float) -> str:
    """Formats a duration as 1:05 or 1:06:40."""
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}" if minutes >= 60 else f"{minutes}:{seconds:02}"


def print_note(line: str) -> None:
    print("ced:", printable(line), file=sys.stderr, flush=True)


def print_error(error: object) -> None:
    text = "; ".join([str(error), *getattr(error, "__notes__", ())])
    print("ced: error:", printable(" ".join(text.splitlines())), file=sys.stderr, flush=True)
