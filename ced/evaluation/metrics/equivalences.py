"""Spellings that a user wants scored as the same, and the file that lists them."""

from dataclasses import dataclass
from pathlib import Path

from ced.data.clips import CorpusError
from ced.data.textfiles import errors_at, read_text

MAX_FILE_BYTES = 1 << 20
MAX_FORM_CHARACTERS = 100


@dataclass(frozen=True, eq=False)  # hashed by identity, since it keys the cache of each normalised word
class Equivalences:
    """Groups of forms, as the user wrote them. A group of one form is left out of both texts."""

    groups: tuple[tuple[str, ...], ...] = ()

    @classmethod
    def read(cls, path: Path) -> "Equivalences":
        """Lines such as `wifi = wi-fi`, and `[noise] =` for a form to leave out."""
        groups = []
        for number, line in enumerate(read_text(path, MAX_FILE_BYTES).split("\n"), 1):
            if (line := line.strip()) and not line.startswith("#"):
                with errors_at(path, number):
                    groups.append(_group(line))
        if not groups:
            raise CorpusError(f"{path}: no equivalences in it; write lines such as 'wifi = wi-fi'")
        return cls(tuple(groups))


NO_EQUIVALENCES = Equivalences()


def _group(line: str) -> tuple[str, ...]:
    forms = [form.strip() for form in line.split("=")]
    if len(forms) == 1:
        raise ValueError(f"{line[:40]!r} has no '=': write 'wifi = wi-fi', or start a comment with #")
    if len(forms) == 2 and not forms[1]:
        forms.pop()
    for form in forms:
        if not any(map(str.isalnum, form)):
            raise ValueError(f"each form needs a letter or a digit, and {form[:40]!r} has none")
        if len(form) > MAX_FORM_CHARACTERS:
            raise ValueError(f"a form may have {MAX_FORM_CHARACTERS} characters, and one has {len(form)}")
        if "#" in form.split():
            raise ValueError("a comment needs a line of its own")
    return tuple(forms)
