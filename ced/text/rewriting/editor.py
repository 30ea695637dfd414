"""Rewriting one growing text, without ever taking back what has been written.

The input is a series of words and *gaps*. A gap is the spaces and punctuation *marks* between two words. A
word is held back only while it may be the start of a phrase. Whisper's marks are held until the next word
comes, because that word may be a command, such as "comma", that replaces them.
"""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property

import regex

from ced.events import Commit, Word
from ced.text.rewriting.phrases import ENDING, OPENING, STOPS, WORD, Key, Phrases, Rule, key_of, opens
from ced.text.scripts import continues_word, end_of, is_unspaced
from ced.text.transcript import find_words

_MAX_GAP_CHARACTERS = 100
# Matches the part of a gap that belongs to the next word.
_LEAD = regex.compile(rf"\s*[{regex.escape(OPENING)}].*$|\s+\S*$")
_FULL_STOPS = regex.compile(r"[.!?…。！？؟।]+")
_CLOSERS = "\"'”“’»)]}」』）"
_SENTENCE_START = regex.compile(rf"(?:^|\n|{_FULL_STOPS.pattern})[ {regex.escape(_CLOSERS)}]*$")
_POSSESSIVE = regex.compile(r"['’]s$")
_CONTROLS = regex.compile(r"[\p{Cc}\u2028\u2029]")


@dataclass(frozen=True)
class Piece:
    """Output text. It is either closing marks, or a word whose `lead` is the spaces and marks before it."""

    lead: str
    text: str
    word: Word | None = None
    language: str | None = None
    segment: int = 0


@dataclass(frozen=True)
class _InputWord:
    gap: str  # the spaces and marks between this word and the one before
    text: str
    word: Word | None
    language: str | None
    segment: int
    is_ending: bool = False  # whether it is the rest of a word that was already written

    @cached_property
    def key(self) -> Key:
        return key_of(self.text)


class Editor:
    def __init__(self, phrases: Callable[[str | None], Phrases], is_common: Callable[[str], bool]) -> None:
        """`phrases` gives a language's phrases. `is_common` says whether a word is usually in lower case."""
        self.phrases, self._is_common = phrases, is_common
        self._held: tuple[_InputWord, ...] = ()
        self._gap = ""  # the spaces and marks after the last input word
        self._last: _InputWord | None = None  # the last word released, while its ending may still come
        self._written = ""  # the last characters written
        self._is_unspaced = False  # whether this word or the last is in a script without spaces
        # The rest describe what has happened since the last word that was written.
        self._word_before: Key = ""
        self._mark: str | None = None  # the mark that the last command wrote
        self._opening = ""  # dictated opening marks that wait for their word
        self._dropped_gap: str | None = None  # the gap before a word that was dropped
        self._is_edited = False  # whether a command was applied, or a word was dropped
        self._saw_full_stop = False  # whether Whisper wrote one, and so capitalised the next word
        self._ends_in_whispers_stop = False  # whether the last mark written is one of STOPS, and not dictated

    @property
    def held_since(self) -> float | None:
        return next((said.word.start for said in self._held if said.word), None)

    def skip(self, text: str) -> None:
        """Records text that was written without passing through the editor."""
        self._written = end_of(self._written + text)
        self._last = _InputWord("", self._written[-1:], None, None, 0)

    def add(self, text: str, words: Sequence[Word], language: str | None, segment: int = 0) -> None:
        """Takes more input, with its timed `words`. Call `take` or `release` for the output."""
        for gap, word_text, word in _words_and_gaps(_CONTROLS.sub(" ", text), words):
            gap, self._gap = self._gap + gap, ""
            if word_text:
                self._hold(_InputWord(gap, word_text, word, language, segment))
            else:
                self._gap = gap

    def _hold(self, said: _InputWord) -> None:
        """Queues a word. If it is only the rest of the word before, the two are joined."""
        last = self._held[-1] if self._held else self._last
        if not (last and ENDING.match(last.text[-1:]) and ENDING.fullmatch(said.gap + said.text)):
            self._held += (said,)
            return
        whole = replace(last, text=last.text + said.gap + said.text, word=_spanning([last, said]))
        if self._held:
            self._held = (*self._held[:-1], whole)
        elif self._is_edited:  # an apparent filler or command was only the start of a longer word
            self._held = (replace(whole, gap=" "),)
        else:
            self._held = (replace(said, is_ending=True),)

    def take(self, partial: str = "") -> list[Piece]:
        """Returns the text that can no longer change.

        `partial` is the uncommitted text that follows, which shows whether the last word is complete.
        """
        return self.release() if len(self._gap) > _MAX_GAP_CHARACTERS else list(self._write_decided(partial))

    def release(self, is_last: bool = False) -> list[Piece]:
        """Returns all held text. Unless `is_last`, a dictated opening mark still waits for its word."""
        pieces = list(self._write_decided(None))
        gap, self._gap, self._last = self._gap, "", None
        is_edited = self._mark is not None or self._dropped_gap is not None
        marks = self._kept_marks(self._after_drop(gap).rstrip()) if is_edited else gap
        self._saw_full_stop |= bool(_FULL_STOPS.search(gap))
        self._word_before = ""
        pieces += self._write_marks(marks)
        return pieces + self._write_opening() if is_last else pieces

    def preview(self, partial: str, language: str | None) -> str:
        """Returns what would be written if the text ended with `partial`. It changes no state."""
        trial = copy(self)
        trial.add(partial, (), language)
        return "".join(piece.lead + piece.text for piece in trial.release())

    def _write_decided(self, partial: str | None) -> Iterator[Piece]:
        """Writes the held words whose rule is certain. `partial` is None if no more text follows."""
        while self._held and (match := self._match(partial)):
            count, rule = match
            said, self._held = self._held[:count], self._held[count:]
            self._is_unspaced = any(is_unspaced(each.text) for each in (said[0], self._last) if each)
            yield from self._apply(self._without_outer_marks(said, rule) if rule else said, rule)
            self._last = None if rule and rule.last_marks else said[-1]

    def _without_outer_marks(self, said: Sequence[_InputWord], rule: Rule) -> Sequence[_InputWord]:
        """Removes the marks around these words that belong to the phrase, such as the full stop of "Dr."."""
        if rule.last_marks and self._held:
            following = self._held[0]
            self._held = (replace(following, gap=following.gap[len(rule.last_marks) :]), *self._held[1:])
        elif rule.last_marks:
            self._gap = self._gap[len(rule.last_marks) :]
        return (replace(said[0], gap=said[0].gap.removesuffix(rule.first_marks)), *said[1:])

    def _match(self, partial: str | None) -> tuple[int, Rule | None] | None:
        """Finds the longest phrase that the held words begin with, and returns its word count and its rule.

        (1, None) means that the first word is in no phrase. None means that more text is needed to decide.
        """
        first = self._held[0]
        best: tuple[int, Rule | None] = (1, None)
        if first.is_ending:
            return best
        phrases = self.phrases(first.language)
        before = "" if first.gap.strip() else self._word_before  # an article does not count across a mark
        key = marks = ""  # the held words so far, and the marks between them
        for count, said in enumerate(self._held, 1):
            marks += _marks(said.gap) if count > 1 and said.gap else ""
            is_latest = count == len(self._held)
            earlier_key, key = key, key + said.key
            rule = phrases.rule(key, before, marks)
            if not rule and _POSSESSIVE.search(said.text):  # a rule for "jon" also applies to "jon's"
                rule = phrases.rule(earlier_key + key_of(said.text[:-2]), before, marks)
                rule = replace(rule, text=rule.text + said.text[-2:]) if rule and _gives_words(rule) else None
            # A phrase such as "Dr." also needs its outer marks, which may be yet to come.
            after = self._gap if is_latest else self._held[count].gap
            if rule and not (first.gap.endswith(rule.first_marks) and after.startswith(rule.last_marks)):
                may_come = is_latest and partial is not None and rule.last_marks.startswith(after)
                if may_come and first.gap.endswith(rule.first_marks):
                    return None
                rule = None
            if rule and not (rule.kind == "filler" and said.text.isupper()):  # "ER" in capitals is no filler
                best = count, rule
            # Wait if the latest word may be incomplete, or if more words could make a longer phrase.
            if is_latest and partial is not None:
                following = self._gap + partial
                if ending := ENDING.match(following):
                    whole = earlier_key + key_of(said.text + ending[0])
                    if phrases.rule(whole, before, marks) or phrases.may_go_on(whole, before, marks):
                        return None
                # With no partial text, the word may grow if any letter could still be joined to it.
                may_grow = ending or (not partial and ENDING.fullmatch(following + "a"))
                if (rule and may_grow) or phrases.may_go_on(key, before, marks + _marks(self._gap)):
                    return None
            if not phrases.may_go_on(key, before, marks):
                break
        return best

    def _apply(self, said: Sequence[_InputWord], rule: Rule | None) -> Iterator[Piece]:
        first = said[0]
        self._saw_full_stop |= bool(_FULL_STOPS.search(first.gap))
        if rule is None or rule.kind == "keep":
            for each in said:
                yield from self._write_word(each)
        elif rule.kind == "mask":
            for each in said:
                yield from self._write_word(replace(each, text=regex.sub(r"(?<=.)\w", "*", each.text)))
        elif not rule.text:
            self._dropped_gap, self._is_edited = self._after_drop(first.gap), True
        elif rule.kind == "command":
            yield from self._write_command(self._after_drop(first.gap), rule.text)
        else:
            for each in _replacement(said, rule.text, starts_sentence=self._starts_sentence(first)):
                yield from self._write_word(each, is_exact=True)

    def _starts_sentence(self, said: _InputWord) -> bool:
        marks = "" if self._mark is not None else _split_gap(said.gap)[0]
        has_capital = self._is_edited or said.text[:1].isupper()
        return has_capital and bool(_SENTENCE_START.search(self._written + marks + (self._dropped_gap or "")))

    def _write_word(self, said: _InputWord, is_exact: bool = False) -> Iterator[Piece]:
        """Writes a word with the marks before it. An `is_exact` word keeps its case."""
        marks, lead = _split_gap(self._after_drop(said.gap))
        if not self._written and not self._is_edited:
            marks, lead = "", marks + lead
        if self._mark is not None:
            whispers_lead = "" if self._opening else lead.lstrip()
            lead = self._opening or " " * self._mark.endswith(" ") + whispers_lead
        yield from self._write_marks(self._kept_marks(marks))
        lead = lead.lstrip(" ") if self._written[-1:] in ("", "\n") else lead
        text = self._cased(said.text) if self._is_edited and not is_exact else said.text
        if self._is_unspaced and not lead and self._mark is None and continues_word(self._written, text):
            lead = " "  # a replacement has joined two words that need a space
        self._written = end_of(self._written + lead + text)
        # A lone capital is a name, as in "plan A", so it does not count as an article.
        self._word_before = "" if len(text) == 1 and text.isupper() and lead else key_of(text)
        self._mark, self._opening = None, ""
        self._is_edited = self._saw_full_stop = self._ends_in_whispers_stop = False
        yield Piece(lead, text, said.word, said.language, said.segment)

    def _cased(self, text: str) -> str:
        """Corrects a word's case after an edit, since Whisper chose it to suit its own punctuation."""
        if not _SENTENCE_START.search(self._written):
            is_plain = text[:1].isupper() and text[1:] == text[1:].lower()
            return text.lower() if self._saw_full_stop and is_plain and self._is_common(text) else text
        may_go_on = self._written.endswith((*_CLOSERS, "...", "…"))  # as in: "Stop!" she said
        return text.capitalize() if text.islower() and not may_go_on else text

    def _write_command(self, gap: str, mark: str) -> Iterator[Piece]:
        """Writes a dictated `mark` in place of Whisper's marks in `gap`, some of which are kept."""
        body, marks = mark.strip(" "), self._kept_marks(_split_gap(gap)[0])
        is_stop = bool(body) and body[0] in STOPS
        closers = "" if body[:1] in _CLOSERS else "".join(each for each in marks if each in _CLOSERS)
        if not is_stop and ("\n" in body or opens(mark)):
            kept = marks if _FULL_STOPS.search(marks) else closers
        else:  # the point of "U.S." stays, and may serve as the full stop
            is_dotted = marks.startswith(".") and regex.search(r"\p{L}\.\p{L}$", self._written)
            kept = "." * bool(is_dotted and not body.startswith(".")) + closers
        yield from self._write_opening() if not opens(mark) else ()
        is_doubled = is_stop and self._ends_in_whispers_stop
        yield from self._write_marks(kept)
        self._mark, self._is_edited, self._word_before = mark, True, ""
        if opens(mark):
            self._opening = end_of(self._opening + mark.lstrip(" ")) if self._opening else mark
            return
        text = (body.lstrip(STOPS) if is_doubled else mark).rstrip(" ")
        yield from self._write_marks(text.lstrip(" ") if self._written[-1:] in ("", "\n") else text)
        self._ends_in_whispers_stop = False

    def _kept_marks(self, marks: str) -> str:
        """Returns those of Whisper's marks that are to be written.

        After a command they are all dropped, except for a full stop after a closing quote or bracket.
        """
        if self._mark is None:
            return marks
        is_closed = not self._opening and self._written.endswith(tuple(_CLOSERS))
        stop = _FULL_STOPS.search(marks)
        return stop[0] if stop and is_closed and not _SENTENCE_START.search(self._written) else ""

    def _after_drop(self, gap: str) -> str:
        """Merges `gap` with the gap before a dropped word. A full stop wins, or else the earlier marks."""
        before, self._dropped_gap = self._dropped_gap, None
        if before is None:
            return gap
        (first, opening), (second, lead) = _split_gap(before), _split_gap(gap)
        if not self._written or self._ends_in_whispers_stop:
            first = second = ""
        wins = _FULL_STOPS.search(second) and not _FULL_STOPS.search(first)
        closers = "".join(each for each in (first if wins else second) if each in _CLOSERS)
        marks = closers + second if wins else first + closers
        return end_of(marks + (opening if opening.strip() else lead))

    def _write_opening(self) -> list[Piece]:
        marks, self._opening = self._opening, ""
        return self._write_marks(marks if self._written else marks.lstrip(" "))

    def _write_marks(self, marks: str) -> list[Piece]:
        if not marks:
            return []
        self._written = end_of(self._written + marks)
        self._ends_in_whispers_stop = marks[-1] in STOPS
        return [Piece("", marks)]


def _gives_words(rule: Rule) -> bool:
    return rule.kind == "mask" or (rule.kind == "replace" and bool(rule.text))


def _marks(gap: str) -> str:
    """Returns a gap without its spaces and hyphens, which may lie anywhere in a phrase."""
    return regex.sub(r"[\s\-‐‑]", "", gap)


def _split_gap(gap: str) -> tuple[str, str]:
    """Splits a gap into the marks that close the previous word, and the text that leads into the next."""
    at = lead.start() if (lead := _LEAD.search(gap)) else len(gap)
    return gap[:at], gap[at:]


def _words_and_gaps(text: str, words: Sequence[Word]) -> Iterator[tuple[str, str, Word | None]]:
    """Yields each word as (gap before it, text, timed word). The last item is a gap with no word."""
    owners: list[Word | None] = []  # the word that each character belongs to
    for between, word in find_words([Commit(text, tuple(words), 0.0)])[0]:
        if between is not None:
            owners += [None] * len(between) + [word] * len(word.text)
    at = 0
    for match in WORD.finditer(text):
        timed = [word for word in owners[match.start() : match.end()] if word]
        is_one = not timed or timed[0] is timed[-1]
        yield text[at : match.start()], match[0], next(iter(timed), None) if is_one else _joined(timed)
        at = match.end()
    yield text[at:], "", None


def _spanning(said: Sequence[_InputWord]) -> Word | None:
    words = [each.word for each in said if each.word]
    return _joined(words) if words else None


def _joined(words: Sequence[Word]) -> Word:
    return replace(words[0], end=words[-1].end, confidence=min(word.confidence for word in words))


def _replacement(said: Sequence[_InputWord], text: str, starts_sentence: bool) -> Iterator[_InputWord]:
    """Yields the replacement's words, which divide the time of the original words equally."""
    texts, whole = text.split(), _spanning(said)
    if starts_sentence and regex.fullmatch(r"[\p{Ll}'’]+,?", texts[0]):  # leaves addresses and "iPhone" alone
        texts[0] = texts[0].capitalize()
    for index, new_text in enumerate(texts):
        word = whole
        if whole:
            share = (whole.end - whole.start) / len(texts)
            start, end = (round(whole.start + at * share, 3) for at in (index, index + 1))
            word = replace(whole, start=start, end=end)
        yield replace(said[0], gap=" " if index else said[0].gap, text=new_text, word=word)
