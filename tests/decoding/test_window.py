"""What leaves the context window becomes the prompt, unless it could do harm."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
from scripted import CAT, DOG, SAT, THE, TOKEN, TOKENIZER, piece

from ced.decoding.window import ContextWindow, Memory

PREVIOUS = TOKEN["<|startofprev|>"]


def said(*texts, confidence=1.0):
    pieces = [piece(text, 20 * at, 20 * at + 10) for at, text in enumerate(texts)]
    return [replace(each, confidence=confidence) if each.is_word else each for each in pieces]


def window_of(pieces, prompt=(), positions=448):
    engine = SimpleNamespace(dimensions=SimpleNamespace(decoder=SimpleNamespace(positions=positions)))
    window = ContextWindow(engine, TOKENIZER, None, None, 0, prompt=list(prompt))
    window.add(pieces, "en")
    return window


def prompt_of(window, language="en", new_tokens=8):
    start = window.prefix(language, new_tokens, prompted=True).start_tokens
    return start[1:-4] if start[0] == PREVIOUS else []


def test_text_that_leaves_follows_the_users_prompt():
    window = window_of(said(" the", " cat", " sat"), prompt=[DOG])
    assert prompt_of(window) == [DOG]
    window.start_at(0)
    assert (prompt_of(window), window.pieces) == ([DOG, THE, CAT, SAT], [])
    window.forget()
    assert prompt_of(window) == [DOG]


def test_at_a_rollover_each_word_is_in_the_prompt_or_in_the_window():
    window = window_of([piece(" the", 400, 410), piece(" cat", 420, 430), piece(" sat", 660, 680)])
    assert window.roll_over([], 980) == 645
    assert (prompt_of(window), window.pieces) == ([THE, CAT], [piece(" sat", 15, 35)])


def test_the_memory_keeps_its_latest_tokens_and_begins_with_a_word(monkeypatch):
    monkeypatch.setattr("ced.decoding.window.MEMORY_TOKENS", 3)
    memory = Memory().followed_by(said(" the", " cat", ","), "en").followed_by(said(" sat", " dog"), "en")
    assert memory.tokens("en") == [SAT, DOG]


def test_text_of_another_language_is_no_prompt():
    memory = Memory().followed_by(said(" the", " cat"), "en")
    assert memory.tokens("de") == []
    assert memory.followed_by(said(" dog"), "de").tokens("de") == [DOG]


@pytest.mark.parametrize(
    "harmful",
    [
        said(" cat", " sat", confidence=0.2),
        said(*[" cat", " sat", "."] * 3),
        [replace(*said(" 8"), text=" 887")],
    ],
    ids=["hallucination", "loop", "digits"],
)
def test_text_that_would_mislead_empties_the_memory(harmful):
    memory = Memory().followed_by(said(" the", " dog"), "en")
    assert memory.followed_by(harmful, "en").tokens("en") == []


def test_a_loop_of_one_copy_in_each_window_is_found():
    memory = Memory()
    for copies in (1, 2, 0):
        memory = memory.followed_by(said(" the", " cat"), "en")
        assert memory.tokens("en") == [THE, CAT] * copies


def test_the_memory_gives_way_to_text_that_needs_its_positions():
    window = window_of(said(" the", " cat"), positions=20)
    window.start_at(0)
    assert prompt_of(window, new_tokens=13) == [THE, CAT]
    assert prompt_of(window, new_tokens=14) == []


def test_the_next_word_joins_the_text_that_a_recovery_forgot():
    window = window_of(said(" the", " cat", ","))
    window.recover(60)
    assert (window.forgotten_text, prompt_of(window)) == (" the cat,", [])
    window.add(said(" sat"), "en")
    assert not window.forgotten_text


@pytest.mark.parametrize(("mark", "joins"), [(".", " cat."), (",", "")])
def test_a_sound_with_no_words_does_not_use_up_the_capital_after_a_full_stop(mark, joins):
    window = window_of(said(" cat", mark))
    for _ in range(2):
        window.end_segment(keeps_full_stop=False)
        assert window.forgotten_text == joins
