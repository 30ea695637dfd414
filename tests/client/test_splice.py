"""The joining of connections, on made-up events. tests/client/test_client.py does it with real servers."""

import pytest

from ced import Commit, Done, Flushed, Partial, Revision, Segment, SpeechStart, Translation, Word
from ced.serving.client.resuming import ResendBuffer, Splicer

WORD_SECONDS = 0.4


def said(text, start=1.0, space=" "):
    """One commit for each word, as a new stream gives them."""
    events = [SpeechStart(start, start + 0.1)]
    for index, word in enumerate(text.split()):
        end = start + (index + 1) * WORD_SECONDS
        words = (Word(word, end - WORD_SECONDS, end, 0.9),) if word[0].isalnum() else ()
        events.append(Commit((space if index and words else "") + word, words, end + 0.5))
    return events


def closed(events, reason="end"):
    text, time = "".join(event.text for event in events[1:]), events[-1].audio_time
    return [*events, Segment(text, events[0].start, time - 0.5, "en", reason, time + 0.5)]


def spliced(*connections):
    splicer, events = Splicer(), []
    for index, connection in enumerate(connections):
        if index:
            splicer.restart(splicer.resume_seconds)
        events += [each for event in connection for each in splicer.take(event)]
    return events + splicer.take(Done("", 60.0))


def text_of(events):
    return "".join(event.text for event in events if isinstance(event, Commit))


@pytest.mark.parametrize(
    ("before", "again", "whole"),
    [
        ("turn on", "turn on the lights", "turn on the lights"),
        ("go go go", "go go go go go now", "go go go go go now"),
        ("Turn on the", "turn, in the lights in the kitchen", "Turn on the lights in the kitchen"),
        ("turn on the", "turn on a light in the kitchen", "turn on the light in the kitchen"),
        ("I like ice cream", "I like icecream very much indeed", "I like ice cream very much indeed"),
        ("turn on", "turn on", "turn on"),
        ("hello", "hello , world", "hello, world"),
        ("hello ,", "hello, world", "hello, world"),
        ("", "hello world", "hello world"),
    ],
)
def test_words_that_are_heard_again_come_once(before, again, whole):
    events = spliced(said(before), closed(said(again)))
    assert text_of(events) == events[-2].text == events[-1].text == whole
    assert sum(isinstance(event, SpeechStart) for event in events) == 1
    times = [event.audio_time for event in events]
    assert times == sorted(times)


def test_a_second_loss_during_the_resend():
    events = spliced(said("one two three"), said("one"), closed(said("one two three four")))
    assert text_of(events) == "one two three four"


def test_partials_do_not_show_committed_words_again():
    events = spliced(said("one two"), [Partial("one", 1.2), *said("one two"), Partial(" three", 2.5)])
    assert [event.text for event in events if isinstance(event, Partial)] == [" three"]


@pytest.mark.parametrize(
    ("first", "second", "whole"), [("Yes.", "Yes.", "Yes. Yes."), ("好。", "好", "好。好")]
)
def test_a_loss_in_a_pause_resumes_inside_it(first, second, whole):
    events = spliced(closed(said(first), "pause"), closed(said(second)))
    assert text_of(events) == whole
    assert [word.start for event in events for word in getattr(event, "words", ())] == pytest.approx(
        [1.0, 2.9]
    )


def test_a_loss_after_a_cut_in_unbroken_speech_overlaps_the_cut():
    events = spliced(closed(said("a b c d e f"), "length"), closed(said("c d e f g h", start=0.0)))
    assert text_of(events) == "a b c d e f g h"


def test_only_audio_that_may_be_needed_again_is_kept():
    splicer = Splicer()
    splicer.decoded(100.0)
    assert splicer.resume_seconds == 98.0
    splicer.take(SpeechStart(99.5, 100.1))
    splicer.decoded(110.0)
    assert splicer.resume_seconds == 98.0
    splicer.take(Segment("", 99.5, 110.0, None, "flush", 111.0))
    splicer.take(Flushed(111.0))
    assert splicer.resume_seconds == 111.0


def test_unanswered_commands_are_sent_again_at_their_places():
    def everything():
        return list(iter(lambda: outgoing.next_message(100), None))

    outgoing = ResendBuffer()
    for audio, name in [(b"aabb", "first"), (b"ccdd", "second")]:
        outgoing.add_audio(audio)
        outgoing.add_command({"type": name})
    outgoing.add_audio(b"ee")
    assert everything() == [b"aabb", '{"type": "first"}', b"ccdd", '{"type": "second"}', b"ee"]
    outgoing.answered()
    outgoing.forget_before(3)
    outgoing.rewind()
    assert everything() == [b"dd", '{"type": "second"}', b"ee"]


def test_a_revision_that_is_lost_with_its_connection_leaves_the_commits():
    splicer = Splicer(revised=True)
    for event in closed(said("won two"), "pause"):
        splicer.take(event)
    splicer.restart(10.0)
    words = (Word("four", 1.0, 1.4, 0.9),)
    later = [*closed(said("for")), Revision("four", words, 1.0, 1.4, 2.4), Done("for", 3.0, "four")]
    *_, revision, done = [each for event in later for each in splicer.take(event)]
    assert (revision.text, revision.start, revision.words[0].end) == ("four", 11.0, 11.4)
    assert (done.text, done.revised_text) == ("won two for", "won two four")


def test_a_translation_that_is_heard_again_is_not_doubled():
    def english(text):
        return Translation(text, 3, tuple(Word(word, at, at + 1, 1) for at, word in enumerate(text.split())))

    splicer = Splicer(translated=True)
    splicer.take(english("Good day"))
    splicer.restart(0)
    assert [event.text for event in splicer.take(english("Nice day to you"))] == [" to you"]
    assert splicer.take(Done("", 4))[-1].translated_text == "Good day to you"


def test_a_dictated_line_break_that_is_heard_again_is_not_doubled():
    first, again = said("one"), said("one two")
    first.append(Commit("\n", (), first[-1].audio_time))
    again[-1] = Commit("\nTwo", (Word("Two", 1.4, 1.8, 0.9),), again[-1].audio_time)
    assert text_of(spliced(first, closed(again))) == "one\nTwo"
