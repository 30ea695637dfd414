"""The desktop's keyboard, through pynput: typing text at the cursor, and a hotkey to start and stop."""

import os
import queue
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self

import regex

from ced.errors import CedError, SettingsError

_IS_UNIX = sys.platform not in ("darwin", "win32")
_WAIT_SECONDS = 5.0  # how long to wait for the listener to start, and for held keys at the end
_REPEAT_SECONDS = 0.03  # X11 auto-repeat sends a release, and then a press within this time
_CONTROLS = regex.compile(r"[\p{Cc}\p{Cs}\u2028\u2029]")


class DesktopError(CedError):
    """A desktop that does not let ced type or watch the keys."""


def load_pynput(flag: str) -> Any:
    """Returns pynput's keyboard module. `flag` is the flag that needs it, which errors name."""
    if _IS_UNIX and (os.environ.get("WAYLAND_DISPLAY") or os.environ.get("XDG_SESSION_TYPE") == "wayland"):
        raise DesktopError(
            f"{flag} does not work on Wayland, which keeps the keyboard from other programs: log in to an "
            "X11 session, or pipe the text, as in `ced listen --dictation | ydotool type --file -`"
        )
    if _IS_UNIX and not os.environ.get("DISPLAY"):
        raise DesktopError(f"{flag} needs a desktop, and DISPLAY is not set: write the text with -o FILE")
    try:
        from pynput import keyboard
    except ModuleNotFoundError as error:
        raise DesktopError(
            f"""{flag} needs pynput: run `pip install ".[type]"` in ced's checkout"""
        ) from error
    except ImportError as error:  # pynput connects to the desktop as it is imported
        cause = str(error).partition("\n")[0]
        raise DesktopError(f"{flag} cannot reach the desktop: {cause}") from error
    return keyboard


def parse_hotkey(pynput: Any, hotkey: str) -> list[Any]:
    names = [name.strip(" <>") or name for name in hotkey.lower().split("+")]
    try:
        return pynput.HotKey.parse("+".join(name if len(name) == 1 else f"<{name}>" for name in names))
    except ValueError:
        raise SettingsError(f"--hotkey takes keys such as f9 or ctrl+alt+d, not {hotkey!r}") from None


class Keyboard:
    """Types text and watches for the hotkey, inside a `with` block.

    Typing waits while the user holds a modifier key, which would turn the letters into shortcuts.
    """

    def __init__(self, flag: str, hotkey: str | None = None) -> None:
        self.on_hotkey: Callable[[], None] = lambda: None
        self.untyped = ""  # the first few characters that the desktop refused
        self._pynput = pynput = load_pynput(flag)
        keys = parse_hotkey(pynput, hotkey) if hotkey is not None else []
        self._hotkey = pynput.HotKey(keys, self._activate)
        if _IS_UNIX:
            from ced.cli.x11_typing import X11Controller
        self._controller = X11Controller() if _IS_UNIX else pynput.Controller()
        self._listener = pynput.Listener(on_press=self._press, on_release=self._release)
        self._modifiers = {pynput.Key.ctrl, pynput.Key.alt, pynput.Key.cmd, pynput.Key.shift}
        self._held: set[Any] = set()
        self._released: tuple[Any, float] = (None, 0.0)  # the last key that was released, and when
        self._is_repeat = False
        self._no_modifier_held = threading.Event()
        self._no_modifier_held.set()
        self._texts: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._typist = threading.Thread(target=self._keep_typing, daemon=True)
        self._error: Exception | None = None

    def __enter__(self) -> Self:
        self._listener.start()
        ready = threading.Thread(target=self._listener.wait, daemon=True)  # `wait` has no timeout
        ready.start()
        ready.join(_WAIT_SECONDS)
        if sys.platform == "darwin" and not self._listener.IS_TRUSTED:
            raise DesktopError(
                "macOS does not let this terminal type: allow it in System Settings, Privacy & Security, "
                "under Accessibility and Input Monitoring"
            )
        if not self._listener.is_alive():
            raise DesktopError("the desktop does not let ced watch the keys: write the text with -o FILE")
        self._typist.start()
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        self._texts.put(None)
        if self._no_modifier_held.wait(_WAIT_SECONDS):
            self._typist.join()
        with suppress(Exception):  # the desktop may have gone
            self._listener.stop()
            if _IS_UNIX:
                self._controller.restore_keys()
        _discard_terminal_input()
        if kind is None:
            self._raise_error()

    def type(self, text: str, with_enter: bool = False) -> None:
        """Queues the text. Control characters become spaces, except for newlines if `with_enter` is set."""
        self._raise_error()
        self._texts.put(_CONTROLS.sub(lambda found: "\n" if with_enter and found[0] == "\n" else " ", text))

    def _raise_error(self) -> None:
        if self._error:
            raise DesktopError(f"typing failed: {self._error}")

    def _keep_typing(self) -> None:
        try:
            for text in iter(self._texts.get, None):
                if _IS_UNIX:
                    self._controller.read_layout()  # the user may have switched layouts
                for character in text:
                    self._no_modifier_held.wait()
                    try:
                        self._controller.type(character)
                    except self._controller.InvalidCharacterException:
                        self.untyped = (self.untyped + character)[:20]
        except Exception as error:
            self._error = error

    def _press(self, key: Any, is_injected: bool) -> None:
        if is_injected or key is None:
            return
        key = self._listener.canonical(key)
        last, released_at = self._released
        self._is_repeat = key == last and time.monotonic() - released_at < _REPEAT_SECONDS
        if key in self._modifiers:
            self._held.add(key)
            self._no_modifier_held.clear()
        self._hotkey.press(key)

    def _release(self, key: Any, is_injected: bool) -> None:
        if is_injected or key is None:
            return
        key = self._listener.canonical(key)
        self._released = key, time.monotonic()
        self._hotkey.release(key)
        self._held.discard(key)
        if not self._held:
            self._no_modifier_held.set()

    def _activate(self) -> None:
        if not self._is_repeat:
            self.on_hotkey()


def _discard_terminal_input() -> None:
    """Drops pending input. If ced typed into its own terminal, the shell would otherwise run that text."""
    if sys.stdin is None or not sys.stdin.isatty():
        return
    if sys.platform == "win32":
        import msvcrt

        while msvcrt.kbhit():
            msvcrt.getwch()
    else:
        import termios

        with suppress(termios.error, OSError):
            if os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp():  # in a background job, tcflush stops ced
                termios.tcflush(sys.stdin, termios.TCIFLUSH)
