import re

import pytest

from ced.decoding.commit import Wording
from ced.decoding.keyterms import Speller
from ced.text.numerals import ends_in_open_number, with_numerals
from ced.text.words import Piece


def pieces(text):
    return [Piece(part, at, at + 1) for at, part in enumerate(re.findall(r" ?[\w'-]+|[^\w ]", " " + text))]


def written(text, language="en"):
    found = with_numerals(pieces(text), language)
    assert [piece.start for piece in found] == [0, *(piece.stop for piece in found[:-1])]
    return "".join(piece.text for piece in found).strip()


@pytest.mark.parametrize(
    ("said", "expected"),
    [
        ("Five five five, one two three four.", "5551234."),
        ("call five five five oh one nine nine now", "call 5550199 now"),
        ("four one five, double five, twelve thirty four", "415551234"),
        ("415, 555-1234.", "4155551234."),
        ("5-5-5", "555"),
        ("zero zero seven", "007"),
        ("nineteen eighty four", "1984"),
        ("twenty-five dollars and three point five", "25 dollars and 3.5"),
        ("a hundred and one dogs on the twenty third", "101 dogs on the 23rd"),
        ("One.", "1."),
        ("4532, 0151, 1283, 0366", "4532015112830366"),
        ("at ten thirty", "at 10 30"),
        ("two twenty dollar bills", "2 20 dollar bills"),
        ("two and a half million", "2 and a half million"),
        ("Oh, five.", "Oh, 5."),
        ("I have three. Two are red.", "I have 3. 2 are red."),
    ],
)
def test_numbers_become_digits(said, expected):
    assert written(said) == expected


@pytest.mark.parametrize(
    "text",
    [
        "The one I like came first, so wait a second.",
        "oh no, a double room",
        "O B O",
        "5 million",
        "in 1984, 300 people",
        "1984, 1985, 1986",
        "10, 20, 30, 40",
        "2024-12-27",
        "It takes 2-3 days.",
        "In 2019, 1500 people came.",
        "It cost 500. 1200 people came.",
        "I scored 95, 87, 92, 78.",
        "Options 1, 2, 3 or 4",
        "a few thousand",
    ],
)
def test_what_is_no_single_spoken_number_stays(text):
    assert written(text) == text


def test_each_language_has_its_own_words():
    assert written("un chat et vingt et un chiens", "fr") == "un chat et 21 chiens"
    assert written("einundzwanzig two", "de") == "21 two"
    assert written("двадцать two", "ru") == "двадцать two"


@pytest.mark.parametrize(
    ("text", "is_open"),
    [
        ("It is four one five.", True),
        ("Nine.", False),
        ("415, 555-1234", False),
        ("12 eggs", False),
        ("4532, 0151, 1283", True),
    ],
)
def test_a_few_digits_may_be_the_start_of_more(text, is_open):
    assert ends_in_open_number(pieces(text), "en") == is_open


def test_digits_as_key_terms_leave_larger_numbers_whole():
    wording = Wording(Speller([*"0123456789", "Formula One"]), "en")
    found, _ = wording.rewrite(pieces("twenty five or two hundred for formula one"))
    assert "".join(piece.text for piece in found) == " 25 or 200 for Formula One"
