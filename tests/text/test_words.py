"""Tokens become whole words, whole characters and times."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from stock import stock_tiny

from ced.text.scripts import continues_word
from ced.text.words import split_pieces


@pytest.fixture(scope="module")
def tokenizer():
    return stock_tiny().tokenizer


@pytest.fixture(scope="module")
def byte_tokens(tokenizer):
    table = {tokenizer.token_bytes(token)[0]: token for token in range(256)}
    return lambda data: [table[byte] for byte in data]


def texts(tokenizer, tokens):
    return [piece.text for piece in split_pieces(tokenizer, tokens)]


@pytest.mark.parametrize(
    "pieces",
    [
        [" Hello", ",", " world", "."],
        [" antidisestablishmentarianism", "?!"],
        [" I", " don't", " know", " O'Brien's", " well-known", " rock’n’roll"],
        [" It", " costs", " $3.50", ",", " or", " 1,000", "%"],
        [" He", " said", ' "no', '."'],
        [" ¿Qué", " pasó", "?"],
        [" Привет", ",", " мир"],
        [" नमस्ते", " दुनिया", "।"],
        [" 안녕하세요", " 여러분"],
        ["鬱", "、", "麒", "麟", "。"],
        ["鬱", "iPhone", "麟"],
    ],
    ids=lambda pieces: ascii("".join(pieces))[:30],
)
def test_words_and_their_punctuation(tokenizer, pieces):
    assert texts(tokenizer, tokenizer.encode("".join(pieces))) == pieces


@pytest.mark.parametrize(
    "text", ["今日はいい天気ですね", "我们明天早上去北京", "สวัสดีครับทุกคน"], ids=["ja", "zh", "th"]
)
def test_scripts_without_spaces_come_in_short_pieces(tokenizer, text):
    pieces = texts(tokenizer, tokenizer.encode(text))
    assert "".join(pieces) == text
    assert len(pieces) >= 3


def test_a_character_split_over_tokens_waits_until_it_is_whole(tokenizer, byte_tokens):
    tokens = byte_tokens("日本".encode())
    seen = [texts(tokenizer, tokens[:length]) for length in range(7)]
    assert seen == [[], [], [], ["日"], ["日"], ["日"], ["日", "本"]]


@pytest.mark.parametrize("junk", [b"\xff", b"\x80", b"\xe6\x97", b"\xf0", b"\xed\xa0\x80", "\ufffd".encode()])
def test_invalid_bytes_give_nothing_and_the_text_goes_on(tokenizer, byte_tokens, junk):
    tokens = [*byte_tokens(junk), *tokenizer.encode(" one"), *byte_tokens(junk), *tokenizer.encode(" two.")]
    assert [text for text in texts(tokenizer, tokens) if text] == [" one", " two", "."]
    assert tokenizer.decode(tokens) == " one two."


@settings(max_examples=200)
@given(st.lists(st.integers(0, 255) | st.integers(0, 50_256), max_size=20))
def test_pieces_cover_any_tokens_in_order(tokenizer, tokens):
    tokens = tokens + tokenizer.encode(" end")
    pieces = split_pieces(tokenizer, tokens)
    assert "".join(piece.text for piece in pieces) == tokenizer.decode(tokens)
    assert [piece.start for piece in pieces] + [len(tokens)] == [0] + [piece.stop for piece in pieces]


def test_what_continues_a_word():
    continuing = [(" win", "dy"), (" don", "'t"), (" 1", "0"), (" cafe", "\u0301")]
    apart = [(" win", " dy"), (" win", "."), (" dogs", "'"), ("日", "本"), ("", "a"), (" a", "")]
    assert [pair for pair in continuing + apart if continues_word(*pair)] == continuing
