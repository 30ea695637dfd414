"""Finding where words and sentences end, in scripts that have spaces and in those that do not."""

import unicodedata

import regex

UNSPACED_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}ー"
_UNSPACED = regex.compile(f"[{UNSPACED_SCRIPTS}]")
_SENTENCE_END = regex.compile(r"[.!?…。！？؟।][\"'”’»」』)）]*$")
# These abbreviations come before a name, so the capital after them does not start a sentence.
_TITLES = (
    "Mr|Mrs|Ms|Messrs|Dr|Prof|St|Mt|Rev|Hon|Gen|Col|Capt|Lt|Sgt|Sen|Gov|vs|cf"
    "|Mme|Mlle|Sr|Sra|Srta|Dra|Hr|Fr|Nr|bzw"
)
# Matches an initial other than the word "I", dotted letters such as "U.S." and "e.g.", or one of `_TITLES`.
_ABBREVIATION = regex.compile(
    rf"(?<![\w'’-])(?:(?!I)\p{{Lu}}|\p{{L}}(?:\.-?\p{{L}})+|{_TITLES})\.$", regex.REVERSE
)
_LOWER_CASE_OR_DIGIT = regex.compile(r"\s*[\p{Ll}\d]")
_END_CHARACTERS = 100


def ends_sentence(text: str, following: str = "") -> bool:
    """Whether `text` ends a sentence.

    A full stop does not if the `following` text starts with a lower-case letter or a digit, as in "etc. and".
    """
    text = text.rstrip()
    if ends_in_abbreviation(text) or (text.endswith(".") and _LOWER_CASE_OR_DIGIT.match(following)):
        return False
    return bool(_SENTENCE_END.search(text))


def ends_in_abbreviation(text: str) -> bool:
    return bool(_ABBREVIATION.search(text))


def is_unspaced(character: str) -> bool:
    return bool(_UNSPACED.match(character))


def is_spoken_symbol(character: str) -> bool:
    """Whether this is a symbol that is attached to a word and read aloud, as in 8%, 20° and C++."""
    return bool(character) and (character in "%‰#" or unicodedata.category(character)[0] == "S")


def continues_word(before: str, after: str) -> bool:
    """Whether `after` would become part of the last word of `before`, if no space came between them."""
    if not before or not after or is_unspaced(before[-1]) or is_unspaced(after[0]):
        return False
    first = after[1] if after[0] in "'’" and len(after) > 1 else after[0]
    return _in_word(before[-1]) and _in_word(first)


def is_ending(last_word: str, between: str, word: str) -> bool:
    """Whether `word` is the rest of `last_word`, as "s" is of "cat". A mark may lie between, as in x-ray."""
    return len(between) <= 1 and not between.isspace() and continues_word(last_word, word)


def _in_word(character: str) -> bool:
    return unicodedata.category(character)[0] in "LMN"


def end_of(text: str) -> str:
    """Returns the last characters of a transcript, which are enough to join more text to it."""
    return text[-_END_CHARACTERS:]


def spaced_after(transcript: str, text: str) -> str:
    """Adds a space before a segment's first `text` if it needs one after `transcript`.

    At the very start of a transcript, it removes any space instead.
    """
    if not transcript:
        return text.lstrip()
    letter = next((character for character in reversed(transcript) if character.isalnum()), "")
    return " " + text if continues_word(letter, text) and not transcript.endswith("\n") else text
