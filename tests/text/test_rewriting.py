"""Dictation, replacements, fillers and the profanity filter, on events like those of a stream."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from spoken import committed, only

from ced import (
    Commit,
    Done,
    Partial,
    Revision,
    Segment,
    SettingsError,
    Transcript,
    Translation,
    TurnEnd,
    Word,
)
from ced.settings import StreamSettings
from ced.text.formats import render
from ced.text.rewriting import phrases
from ced.text.rewriting.stage import Rewriter, rewritten
from ced.text.scripts import spaced_after

DICTATION = {"dictation": True}


def steps_of(script, language="en"):
    """Turns a script into the events of each step.

    Slashes separate the steps. "|" ends a segment at a pause and "^" at its length limit. Text after "~" is
    partial.
    """
    time, transcript, segment = 0.0, "", ""
    for part in script.split("/"):
        time += 1
        if part in "|^":
            yield [Segment(segment.strip(), 0, time, language, "pause" if part == "|" else "length", time)]
            segment = ""
            continue
        text, _, guess = part.partition("~")
        text = text if segment else spaced_after(transcript, text)
        transcript, segment = transcript + text, segment + text
        said = re.findall(r"[一-龥]{1,2}|\w\S*", text)
        words = [
            Word(own, time - 1 + at / 100, time - 1 + (at + 1) / 100, 0.9) for at, own in enumerate(said)
        ]
        yield [Commit(text, tuple(words), time, language)] + [Partial(guess, time)] * bool(guess)
    yield [Segment(segment.strip(), 0, time, language, "end", time + 1)]
    yield [Done("", time + 1)]


@pytest.fixture(scope="module")
def stage(tiny):
    return lambda **given: Rewriter(StreamSettings.resolve(**given), tiny.recogniser.tokenizer)


@pytest.fixture(scope="module")
def rewrite(stage):
    def run(script, language="en", **given):
        rewriter = stage(**given)
        events = [event for step in steps_of(script, language) for event in rewriter.follow(step)]
        assert_agreement(events)
        return events

    return run


def assert_agreement(events):
    text = ""
    for event in events:
        if isinstance(event, Commit):
            text += event.text
            assert event.text and all(word.text and word.text in event.text for word in event.words)
        elif isinstance(event, Segment):
            assert event.text == text.strip(" ")
            text = ""
    assert not text
    transcript = Transcript.from_events(events)
    if transcript.words:
        assert "".join("".join(word.text for word in transcript.words).split()) == "".join(
            transcript.text.split()
        )
    starts = [word.start for word in transcript.words]
    assert starts == sorted(starts)
    assert [event.audio_time for event in events] == sorted(event.audio_time for event in events)


@pytest.mark.parametrize(
    ("language", "script", "expected"),
    [
        ("en", "Hello comma how are you question mark", "Hello, how are you?"),
        ("en", "Hello/,/ comma/,/ how are you/?/ Question/ mark/.", "Hello, how are you?"),
        ("en", "Hello. Comma. How are you. Question-mark!", "Hello, how are you?"),
        ("en", "Hello. Comma. Sarah. Comma. I left period we met", "Hello, Sarah, I left. We met"),
        ("en", "Dear Sam, comma, New, paragraph, thanks. Newline. Bye.", "Dear Sam,\n\nThanks.\nBye."),
        (
            "en",
            "She said, open quote, stop, exclamation mark, close quote, and left.",
            'She said "stop!" and left.',
        ),
        ("en", 'It is, open quote, "fine." Close quote. Next', 'It is "fine". Next'),
        ("en", "Monday, open paren, or not, close paren, well hyphen known", "Monday (or not) well-known"),
        ("en", "In the U.S. comma or the U.K. period", "In the U.S., or the U.K."),
        (
            "en",
            "Add a comma to the trial period, in a new line.",
            "Add a comma to the trial period, in a new line.",
        ),
        ("en", "Maybe... um, later", "Maybe... later"),
        ("en", "Take plan A period", "Take plan A."),
        (
            "en",
            "What's new? Line up the comma-separated new/s.",
            "What's new? Line up the comma-separated news.",
        ),
        ("en", "It is period/ic/,/ well comma/-/separated", "It is periodic, well comma-separated"),
        ("en", "Yes com~ma/ma/ please", "Yes, please"),
        ("en", "Um, we, uh, go, um./|/Uh./|/Uh huh, the ER.", "We, go. Uh huh, the ER."),
        ("en", "My um~ red/brella", "My umbrella"),
        ("en", "Done./|/Period./|/New line./|/Next", "Done.\nNext"),
        ("en", "Done/|/Question mark./|/open quote/|/Yes", 'Done? "Yes'),
        ("en", "One/,/^/ comma new/^/ line two", "One,\nTwo"),
        (
            "de",
            "Hallo, Komma. Wie geht es? Fragezeichen. Ähm, neue Zeile, der Punkt",
            "Hallo, wie geht es?\nDer Punkt",
        ),
        ("de", "Danke. Komma. Herr Klein Punkt", "Danke, Herr Klein."),
        ("fr", "Ça va ? Point d’interrogation. Oui point à la ligne merci", "Ça va ? Oui.\nMerci"),
        ("fr", "Euh, lait, point-virgule, mon point de vue point", "Lait ; mon point de vue."),
        ("es", "Hola, coma, ¿cómo estás? Signo de interrogación.", "Hola, ¿cómo estás?"),
        ("es", "Pan, punto/ y/ coma leche punto y aparte fin punto y ya", "Pan; leche.\n\nFin. Y ya"),
        ("nl", "Hallo comma daar", "Hallo comma daar"),
    ],
)
def test_dictation(rewrite, language, script, expected):
    assert committed(rewrite(script, language, dictation=True)) == expected


@pytest.mark.parametrize(
    ("given", "script", "expected"),
    [
        ({"replace": {"cube control": "kubectl"}}, "Run Cube/ control/,/ cube it", "Run kubectl, cube it"),
        ({"replace": ["gonna=going to"]}, "Gonna go. I'm gonna", "Going to go. I'm going to"),
        ({"replace": ["jon=John"]}, "Jon's jon/athan", "John's jonathan"),
        ({"replace": ["a=b", "b=c", "a b=d"]}, "so a, b a b", "so b, c d"),
        (
            {"replace": ["a.*=x", "c++=C plus", "my mail=a@b.org"]},
            "My mail abc c C++",
            "a@b.org abc c C plus",
        ),
        ({"replace": ["dr. who=X", "you know="]}, "See Dr. Who, you know, now", "See X, now"),
        ({"replace": ["北京=Beijing"]}, "我在北/京住", "我在Beijing住"),
        ({"replace": ["北京=Beijing", "上海=Shanghai"]}, "北京/上海/GDP高", "Beijing Shanghai GDP高"),
        (
            {"replace": ["サーバー=サーバ"], "dictation_commands": ["まる=。"]},
            "サー/バーです、まる。",
            "サーバです。",
        ),
        ({"replace": ["Dr.=Doctor", "e.g.=say"]}, "See Dr/. Who, e.g/./, now", "See Doctor Who, say, now"),
        (
            {"replace": ["no.=number", ".net=dotnet"]},
            "Use .NET/ no/ net no/. 5",
            "Use dotnet no net number 5",
        ),
        ({"replace": [f"a {at}=x" for at in range(40)]}, "So a/, a/ 39 a 400", "So a, x a 400"),
        ({"replace": ["period=period"], **DICTATION}, "Ming period comma", "Ming period,"),
        (
            {"dictation_commands": {"slash": "/", "next": "\n- "}},
            "Up, slash, down next milk",
            "Up/down\n- milk",
        ),
        ({"dictation_commands": [r"stop=.", r"and sign=\s&\s"]}, "R and sign D stop go", "R & D. Go"),
        ({"fillers": False}, "Um, well, uh, a comma comma.", "Well, a comma comma."),
        ({"fillers": True, **DICTATION}, "Um comma yes", "Um, yes"),
        ({"profanity_filter": True}, "Shit, the ass/et is f~ucked/ucked.", "S***, the asset is f*****."),
        ({"profanity_filter": True}, "A\nb\x1b.", "A b ."),
    ],
)
def test_the_other_settings(rewrite, given, script, expected):
    assert committed(rewrite(script, **given)) == expected


def test_a_list_is_indexed_once_for_all_streams_languages_and_changes_of_other_settings(stage, monkeypatch):
    def key_of(text, real=phrases.key_of):
        indexed.append(text)
        return real(text)

    indexed = []
    monkeypatch.setattr(phrases, "key_of", key_of)
    for rewriter in [stage(replace=["jon=John"], revise=True) for _ in range(2)]:
        for language in ("en", "de"):
            [commit], *_ = steps_of("Hi jon, hi", language)
            assert committed(rewriter.follow([commit])).strip() == "Hi John, hi"
            rewriter.follow([Segment("", 0, 1, language, "flush", 1), Commit(" ", (), 1)])
            rewriter.adopt(StreamSettings.resolve(replace=["jon=John"], prompt=language), 1)
    assert indexed.count("jon") == 1


def test_only_a_word_that_may_begin_a_phrase_waits(rewrite):
    events = rewrite("We/ got new/ cars and a new/ van comma~ so/ so question/|/Yes", dictation=True)
    assert [(commit.audio_time, commit.text) for commit in only(Commit, events)] == [
        (1, "We"),
        (2, " got"),
        (3, " new cars and a new"),
        (4, " van,"),
        (5, " so"),
        (6, " question"),
        (7, " Yes"),
    ]


def test_a_partial_shows_what_is_held_and_is_rewritten(rewrite):
    events = rewrite("Hi new~ line damn/ line~ it./|", dictation=True, profanity_filter=True)
    assert [partial.text for partial in only(Partial, events)] == ["\nD***", "It.", ""]


def test_turns_revisions_and_translations_agree(stage):
    rewriter = stage(dictation=True, replace={"sam": "Pam"})
    [commit], *_ = steps_of("Hi, comma, Sam. Um, new")
    events = rewriter.follow([commit, Translation(commit.text, 1, commit.words)])
    events += rewriter.follow([TurnEnd(commit.text, 1, 0.9, 2)])
    events += rewriter.follow([Revision(commit.text, commit.words, 0, 1, 2, "en")])
    for kind in (Commit, Translation, TurnEnd, Revision):
        assert "".join(event.text for event in only(kind, events)) == "Hi, Pam. New"
    assert [word.text for word in only(Revision, events)[0].words] == ["Hi,", "Pam.", "New"]


def test_no_word_is_held_once_its_revision_is_due(stage):
    [commit], *_ = steps_of("Brand new")
    assert committed(stage(dictation=True).follow([commit], revised_until=1.0)) == "Brand new"


def test_in_a_finished_recording_a_mark_after_a_pause_replaces_whispers(tiny):
    said = [
        event for step in steps_of("Dear Sam./|/Comma./|/How are you./|/Question mark.") for event in step
    ]
    events = list(rewritten(said, StreamSettings.resolve(dictation=True), tiny.recogniser.tokenizer))
    assert_agreement(events)
    assert [segment.text for segment in Transcript.from_events(events).segments] == [
        "Dear Sam,",
        "how are you?",
    ]


@pytest.mark.parametrize("format", ["srt", "vtt"])
def test_line_breaks_do_not_break_subtitles(rewrite, format):
    events = rewrite("New line one new paragraph two/|/New paragraph/|/three new line", dictation=True)
    blocks = render(events, format).removeprefix("WEBVTT\n\n").strip().split("\n\n")
    assert all("-->" in block for block in blocks)
    assert " ".join(block.split("\n")[-1] for block in blocks) == "One Two Three"


PLAIN = ["Hello", " we", " Go", ",", ".", " 3", "%", ' "Yes', '"', " (so)", " ?", "s", "北京", " well-known"]
SPECIAL = [
    " comma",
    " Period",
    " new",
    " line",
    " question",
    " mark",
    " um",
    " open",
    " close",
    " quote",
    " damn",
]
ALL = {"dictation": True, "profanity_filter": True, "replace": ["we new=x y z", "line line="]}


@settings(max_examples=60)
@given(st.lists(st.sampled_from([*PLAIN, "|", "^"]), min_size=1, max_size=12))
def test_text_with_no_phrase_is_unchanged_and_no_word_waits(rewrite, parts):
    script = "/".join(parts)
    said, events = [event for step in steps_of(script) for event in step], rewrite(script, dictation=True)
    assert committed(events) == committed(said)

    def letters(events):
        return [(each, own.audio_time) for own in only(Commit, events) for each in own.text if each.isalnum()]

    assert letters(events) == letters(said)


@settings(max_examples=120)
@given(st.lists(st.sampled_from(PLAIN + SPECIAL), min_size=1, max_size=12), st.data())
def test_the_text_does_not_depend_on_where_commits_end(rewrite, parts, data):
    assert committed(rewrite("/".join(parts), **ALL)) == committed(rewrite("".join(parts), **ALL))
    breaks = [data.draw(st.sampled_from(["/", "/|/", "/^/", "~ so/"])) for _ in parts]
    rewrite("".join(part + each for part, each in zip(parts, breaks, strict=True)) + ".", **ALL)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"replace": "a=b"}, "a mapping or a list of FROM=TO"),
        ({"replace": ["ab"]}, "takes FROM=TO"),
        ({"replace": ["...=b"]}, "with a word before"),
        ({"replace": {"a=b": "c"}}, "without ="),
        ({"replace": {"a": 1}}, "to a text"),
        ({"replace": {"a": "\x1b[2J"}}, "no control characters"),
        ({"replace": {"a" * 101: "b"}}, "the limit is 100"),
        ({"replace": {"a": "b" * 299}}, "the limit is 300"),
        ({"replace": {f"a{at}": "b" for at in range(1001)}}, "the limit is 1000"),
        ({"dictation": True, "language": "nl"}, "give your own dictation_commands"),
        ({"profanity_filter": True, "language": "ja"}, "none for ja"),
    ],
)
def test_bad_settings_name_their_cause(tiny, given, cause):
    with pytest.raises(SettingsError, match=cause):
        tiny.stream(**given)
