"""`revise` with real weights: in the library, the commands and the server."""

import json
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from live_server import events_of, pcm, pieces, running_server
from spoken import RATE, committed, only, silence, without_pauses, word_errors, words

import ced
from ced import Commit, Done, Flushed, Revision, Segment, Word
from ced.audio.units import FRAME_SAMPLES
from ced.cli.main import main
from ced.decoding.passages import Passage, PassageReader, next_draft
from ced.settings import StreamSettings
from ced.streaming.reviser import Reviser
from ced.streaming.steps import Chunk, Reset


def revised(events):
    return "".join(revision.text for revision in only(Revision, events))


@pytest.fixture(scope="module")
def talk(clips):
    parts = [clips["weather"].samples, silence(1), clips["train"].samples, silence(1.5)]
    return np.concatenate(parts), f"{clips['weather'].text} {clips['train'].text}"


@pytest.fixture(scope="module")
def events(tiny, talk):
    return list(tiny.events(talk[0], language="en", revise=True))


@pytest.fixture
def second_pass_gives(monkeypatch):
    """Takes a function that changes the pieces which the second pass has decoded."""
    read = PassageReader.read
    return lambda change: monkeypatch.setattr(PassageReader, "read", lambda *given: change(read(*given)))


@pytest.fixture
def shouting(second_pass_gives):
    """The second pass writes capitals, so that its text cannot be taken for the commits'."""
    second_pass_gives(lambda pieces: [replace(piece, text=piece.text.upper()) for piece in pieces])


def commit_of(text, start, end, language="en"):
    """A commit whose words are spread evenly between these times."""
    times = np.linspace(start, end, len(text.split()) + 1).tolist()
    timed = tuple(Word(word, *span, 1.0) for word, span in zip(text.split(), pairwise(times), strict=True))
    return Commit(text, timed, end, language)


def segment_of(samples, start, *commits):
    """A whole segment as one step, with its events."""
    frames = len(samples) // FRAME_SAMPLES
    audio = Passage(samples[: frames * FRAME_SAMPLES], np.full(frames, samples.any(), np.float32))
    end = max(start + len(samples) / RATE, commits[-1].audio_time)
    chunk = Chunk(start, start, None, 0, frames, audio.context(), end, audio, opens=True, closes="pause")
    return chunk, list(commits)


def revisions_of(model, *steps):
    """Runs the second pass alone, on steps and commits that the test has made up."""
    parts = model.recogniser
    reviser = Reviser(
        PassageReader(parts.engine, parts.tokenizer, parts.speech_policy), StreamSettings.resolve()
    )
    for step, commits in steps:
        reviser.observe(step, commits)
    return [reviser.revise()[0] for _ in range(len(reviser.waiting))]


def test_each_pause_brings_a_revision_at_once(events, talk):
    segments, revisions = only(Segment, events), only(Revision, events)
    assert len(revisions) == len(segments) == 2
    for segment, revision in zip(segments, revisions, strict=True):
        assert events.index(revision) == events.index(segment) + 1
        assert revision.start <= segment.start < segment.end <= revision.end <= revision.audio_time
        assert " ".join(word.text for word in revision.words) == revision.text.strip()
    assert events[-1].revised_text == revised(events)
    assert word_errors(talk[1], revised(events)) <= 1


def test_the_other_events_are_those_of_a_stream_that_does_not_revise(tiny, events, talk):
    *plain, done = tiny.events(talk[0], language="en")
    assert [event for event in events if not isinstance(event, Revision | Done)] == plain
    assert done.text == events[-1].text and "revised_text" not in done.to_dict()


def test_revisions_do_not_depend_on_how_the_input_was_cut(tiny, events, talk):
    stream = tiny.stream(language="en", revise=True)
    fed = [event for part in np.array_split(talk[0], 313) for event in stream.feed(part)]
    assert fed + stream.finish() == events


def test_unbroken_speech_is_revised_in_stretches_that_lose_and_double_nothing(tiny, clips):
    names = ["demo", "weather", "train", "kitchen", "demo", "train", "weather", "kitchen"]
    audio = np.concatenate([without_pauses(clips[name].samples) for name in names])
    events = list(tiny.events(audio, language="en", revise=True))
    revisions = only(Revision, events)
    assert len(revisions) > 1 and revisions[0].audio_time < 23
    assert all(first.end <= second.start for first, second in pairwise(revisions))
    reference = " ".join(clips[name].text for name in names)
    assert word_errors(reference, revised(events)) <= word_errors(reference, committed(events)) + 1


@pytest.mark.parametrize("lead_ms", [0, 1370])
def test_a_sentence_that_the_second_pass_skips_is_kept(tiny, clips, second_pass_gives, lead_ms):
    @second_pass_gives
    def skip_a_sentence(pieces):
        """As Whisper does it: the next word takes the sentence's time, so no gap is left."""
        after = [at for at, piece in enumerate(pieces) if piece.is_word][len(clips["kitchen"].text.split())]
        return [replace(pieces[after], first_frame=0), *pieces[after + 1 :]]

    speech = [without_pauses(clips[name].samples) for name in ("kitchen", "train")]
    events = list(tiny.events(np.concatenate([silence(lead_ms / 1000), *speech]), language="en", revise=True))
    reference = f"{clips['kitchen'].text} {clips['train'].text}"
    assert word_errors(reference, revised(events)) <= word_errors(reference, committed(events)) + 1
    [revision] = only(Revision, events)
    assert max(word.end - word.start for word in revision.words) < 1.5


def test_another_checkpoint_revises(events, talk):
    def confidences(events):
        return [word.confidence for revision in only(Revision, events) for word in revision.words]

    model = ced.load("tiny", reviser="base", device="cpu", threads=1)
    by_base = list(model.events(talk[0], language="en", revise=True))
    assert only(Commit, by_base) == only(Commit, events)
    assert word_errors(talk[1], revised(by_base)) <= 1 and confidences(by_base) != confidences(events)


def test_a_revision_corrects_its_commits(tiny, clips):
    misheard = commit_of("Please turn on the likes in the chicken", 0.3, 2.4)
    [revision] = revisions_of(tiny, segment_of(clips["kitchen"].samples, 0, misheard))
    assert {"lights", "kitchen"} <= set(words(revision.text))


@pytest.mark.parametrize("seconds", [0, 1], ids=["a cut left it no audio", "it holds no speech"])
def test_a_stretch_that_the_second_pass_cannot_decode_keeps_its_text(tiny, seconds):
    [revision] = revisions_of(tiny, segment_of(silence(seconds), 0, commit_of("Yes.", 0, 0.2)))
    assert revision.text == "Yes."


def test_a_change_of_language_ends_a_stretch(tiny, clips):
    first, second = clips["kitchen"], clips["train"]
    audio, middle = np.append(first.samples, second.samples), len(first.samples) / RATE
    commits = (
        commit_of(first.text, 0.3, middle - 0.3),
        commit_of(" Mein Bruder.", middle + 0.3, middle + 1, "de"),
    )
    english, german = revisions_of(tiny, segment_of(audio, 0, *commits))
    assert (english.language, german.language) == ("en", "de")
    assert word_errors(first.text, english.text) <= 1 and english.end <= middle <= german.start


def test_earlier_stretches_are_context_until_a_reset(tiny, clips):
    first, second = (
        segment_of(clips[name].samples, start, commit_of(clips[name].text, start + 0.3, start + 2.4))
        for name, start in (("kitchen", 0), ("train", 10))
    )
    [alone] = revisions_of(tiny, second)
    assert revisions_of(tiny, first, (Reset(5), []), second)[-1].words == alone.words
    assert revisions_of(tiny, first, (Flushed(5), []), second)[-1].words != alone.words


def test_the_offline_baseline_has_no_second_pass(tiny, sample):
    with pytest.raises(ced.SettingsError, match="one pass"):
        tiny.transcribe(sample.samples, offline=True, revise=True)


def test_the_draft_follows_the_live_text_past_a_difference():
    assert next_draft([1, 2, 3, 4, 5], []) == [1, 2, 3, 4, 5]
    assert next_draft([1, 2, 3, 4, 5], [1, 9]) == [3, 4, 5]
    assert next_draft([1, 2, 3, 4, 5], [1, 8, 9, 3]) == [4, 5]


@pytest.mark.parametrize("format", ["text", "json", "srt"])
def test_the_command_writes_the_revised_text(tiny, clips, shouting, monkeypatch, capsys, format):
    monkeypatch.setattr(ced, "load", lambda *name, **options: tiny)
    with pytest.raises(SystemExit) as stop:
        main(["transcribe", "--language=en", "--revise", f"--format={format}", str(clips["kitchen"].path)])
    written = capsys.readouterr().out
    assert stop.value.code == 0 and written.count("LIGHTS") and "lights" not in written


def test_a_server_revises_only_for_clients_that_ask(tiny, events, talk):
    frames = pieces(pcm(talk[0]), RATE)
    with running_server(tiny, stream_defaults={"language": "en", "revise": True}) as server:
        asked, plain = (events_of(server.exchange(frames, **query)) for query in ({"revise": "true"}, {}))
    revisions = [record for record in asked if record["type"] == "revision"]
    assert revisions == [revision.to_dict() for revision in only(Revision, events)]
    assert asked[-1] == events[-1].to_dict()
    assert "revis" not in json.dumps(plain)


def test_the_client_writes_a_servers_revisions(tiny, clips, shouting, capsys):
    flags = ["--fast", "--language=en", "--revise"]
    with running_server(tiny) as server, pytest.raises(SystemExit) as stop:
        main(["send", *flags, f"--url={server.ws_url}", str(clips["kitchen"].path)])
    written = capsys.readouterr().out
    assert stop.value.code == 0 and written.count("LIGHTS") == 1 and "lights" not in written


def test_eval_scores_the_second_pass_apart_from_the_commits(tiny, clips, tmp_path):
    clip = clips["weather"]
    flags = ["--model=tiny", "--language=en", "--revise", "--no-offline"]
    with pytest.raises(SystemExit):
        main(["eval", str(clip.path), f"--out={tmp_path}", *flags])
    live, second = json.loads((tmp_path / "results.json").read_text())["systems"]
    assert second["name"] == live["name"] + ", revised"
    assert second["laal_ms"] > live["laal_ms"]
    done = list(tiny.events(clip.path, language="en", revise=True))[-1]
    rows = map(json.loads, (tmp_path / "clips.jsonl").read_text().splitlines())
    assert [row["text"] for row in rows] == [done.text, done.revised_text]
