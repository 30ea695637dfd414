"""Every word claims voiced audio of its own."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scripted import CAT, DOG, FRAMES, SAT, THE, TOKEN, TOKENIZER, heard, step

from ced.decoding.claims import REACH_FRAMES, WORD_FRAMES, OutOfVoice

WORDS = (THE, CAT, SAT, DOG)


def taken(trail, audio, committed=(), probability=0.99):
    """How many of `trail` pass. It and `committed` are (token, the frame where it is heard)."""
    stop = OutOfVoice(TOKENIZER, [token for token, _ in committed], [at for _, at in committed], audio)
    steps = [step(probability, peak, token) for token, peak in trail]
    return next((at for at, each in enumerate(steps) if stop(each, steps[:at], audio)), len(steps))


def test_fast_speech_passes():
    trail = [(WORDS[index % 4], 5 * index) for index in range(38)]  # ten words a second
    assert taken(trail, heard()) == len(trail)


@given(
    st.integers(0, 60),
    st.lists(st.tuples(st.sampled_from(WORDS), st.integers(0, 70)), min_size=20, max_size=40),
)
def test_no_text_outruns_the_voice_however_it_is_split_into_commits(voiced, trail):
    audio, committed = heard(voiced=voiced), []
    for word in sorted(trail, key=lambda word: word[1]):
        committed += [word] * taken([word], audio, committed)
    assert len(committed) * WORD_FRAMES <= voiced


def test_words_that_all_look_at_one_place_soon_stop():
    assert taken([(token, 100) for token in WORDS] + [(TOKEN[" 8"], 100)], heard()) == 5
    far_behind = 100 - 3 * REACH_FRAMES
    assert taken([(DOG, far_behind)], heard(), committed=[(CAT, 100)]) == 0


@pytest.mark.parametrize(("peak", "count"), [(104, 0), (105, 1)])
def test_a_word_is_not_written_twice_from_one_place(peak, count):
    assert taken([(TOKEN[" Cat"], peak)], heard(), committed=[(CAT, 100)]) == count


def test_a_word_that_has_begun_is_finished_and_gets_its_full_stop():
    trail = [(CAT, 2), (TOKEN["s"], 3), (TOKEN["."], 150), (DOG, 4)]
    assert taken(trail, heard(voiced=4)) == 3


def test_the_rest_of_a_word_may_look_back_at_a_pause():
    assert taken([(CAT, 100), (TOKEN["s"], 8)], heard()) == 2
    assert taken([(TOKEN["s"], 8)], heard(), committed=[(CAT, 100)]) == 1
    assert taken([(CAT, 100)] + [(TOKEN["s"], 8)] * 9, heard()) == 4


def test_a_character_is_a_word_and_may_not(tiny):
    tokenizer = tiny.recogniser.tokenizer
    [character] = tokenizer.encode("山")
    assert OutOfVoice(tokenizer, [character], [100], heard())(step(0.99, 8, character), [], heard())


@pytest.mark.parametrize(("peak", "count"), [(55, 0), (70, 1)])
def test_the_last_word_of_an_earlier_segment_is_not_read_again(peak, count):
    assert taken([(CAT, peak)], replace(heard(), first_frame=60), committed=[(CAT, 40)]) == count


def test_an_unlikely_word_past_the_last_voice_is_invented():
    audio, committed = heard(voiced=60), [(CAT, 30)]
    assert taken([(DOG, 90)], audio, committed, probability=0.4) == 0
    assert taken([(DOG, 90)], audio, committed, probability=0.6) == 1
    assert taken([(DOG, 55)], audio, committed, probability=0.4) == 1


def test_the_voice_of_an_earlier_segment_cannot_be_claimed():
    audio = heard(voiced=100)
    assert taken([(CAT, FRAMES - 1)], audio) == 1
    assert taken([(CAT, FRAMES - 1)], replace(audio, first_frame=100)) == 0
