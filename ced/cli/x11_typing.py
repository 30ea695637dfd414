"""Typing under X11, where a program can send only the keys of the keyboard's layout."""

import time

from pynput.keyboard import Controller, KeyCode
from Xlib import X

_NOTICE_SECONDS = 0.02  # the time that programs need to notice a changed layout
_REST_SECONDS = 0.5  # a key is not reassigned sooner, since a program may look it up this late


class X11Controller(Controller):
    """Types a character that the layout lacks by assigning it to an unused key for a while.

    pynput does this too, but it puts several characters on one key, and programs then see only the first.
    """

    def __init__(self) -> None:
        super().__init__()
        self._borrowed: dict[int, float] = {}  # for each reassigned key code, when it was last sent

    def read_layout(self) -> None:
        self._update_keyboard_mapping()

    def type(self, text: str) -> None:
        for at, character in enumerate(text):
            if character != "\n" and not self._provide_key(self._key_to_keysym(KeyCode.from_char(character))):
                raise self.InvalidCharacterException(at, character)
            super().type(character)

    def restore_keys(self) -> None:
        for code in self._borrowed:
            self._assign(code, X.NoSymbol)

    def _provide_key(self, keysym: int | None) -> bool:
        """Ensures that some key gives this symbol, reassigning one if needed. Returns False if it cannot."""
        code, modifiers = self.keyboard_mapping.get(keysym, (None, None))
        if modifiers not in (0, X.ShiftMask):  # pynput presses the wrong key for AltGr in modern layouts
            code = self._unused_key() or min(self._borrowed, key=self._borrowed.__getitem__, default=None)
            if not (code and keysym):
                return False
            self._assign(code, keysym)
            self._borrowed[code] = 0.0
            self.read_layout()
        if code in self._borrowed:
            self._borrowed[code] = time.monotonic()
        return True

    def _unused_key(self) -> int | None:
        server = self._display.display.info
        first = server.min_keycode + 1  # the lowest code stands for no key
        keys = self._display.get_keyboard_mapping(first, server.max_keycode - first + 1)
        return next((code for code, keysyms in enumerate(keys, first) if not any(keysyms)), None)

    def _assign(self, code: int, keysym: int) -> None:
        time.sleep(max(0.0, self._borrowed.get(code, 0.0) + _REST_SECONDS - time.monotonic()))
        self._display.change_keyboard_mapping(code, [(keysym, keysym)])
        self._display.sync()
        time.sleep(_NOTICE_SECONDS)
