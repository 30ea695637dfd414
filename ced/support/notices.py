"""Warnings as a command's users should see them: one line, without a path or a line of source."""

import warnings


def show_warnings_plainly() -> None:
    warnings.formatwarning = _plain_line


def _plain_line(
    message: Warning | str, category: type[Warning], filename: str, lineno: int, line: str | None = None
) -> str:
    return f"ced: warning: {' '.join(str(message).split())}\n"
