"""Compares a transcript with what was said, allowing for int8 results that differ between machines."""

from live_server import spoken
from spoken import word_errors


def matches(text, said):
    """One word may be wrong, but not the last, since many tests are about the words at the very end."""
    return word_errors(said, text) <= 1 and spoken(text)[-1:] == spoken(said)[-1:]


def has_each_word_once(text, said):
    """For text that is joined from several streams or segments, where a word could be lost or doubled."""
    return matches(text, said) and len(spoken(text)) == len(spoken(said))
