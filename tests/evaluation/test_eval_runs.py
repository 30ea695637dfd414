"""`ced eval` with real weights in real worker processes, and what its cache is keyed on."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from ced.cli.main import main
from ced.data.clips import Clip
from ced.evaluation import runner
from ced.evaluation.runner import plan_jobs
from ced.evaluation.systems import Conditions, Sweep, Weights
from ced.evaluation.traces import Failure, TraceCache


def test_a_sweep_runs_the_stream_that_users_get(tmp_path, clips, tiny, capsys):
    weather = clips["weather"]
    (tmp_path / "broken.wav").write_text("not audio")
    rows = [
        {"audio_filepath": str(weather.path), "text": weather.text, "language": "en"},
        {"audio_filepath": "broken.wav", "text": "lost", "language": "en"},
    ]
    (tmp_path / "corpus.jsonl").write_text("\n".join(map(json.dumps, rows)))
    flags = ["--model=tiny", "--device=cpu", "--look-ahead-ms=160,640", "--workers=2", "--threads=1"]
    command = ["eval", str(tmp_path / "corpus.jsonl"), f"--out={tmp_path}", "--endpoint-ms=700", *flags]
    with pytest.raises(SystemExit) as stop:
        main([*command, "--finished"])
    assert stop.value.code == 0

    short, long, finished, offline = systems = json.loads((tmp_path / "results.json").read_text())["systems"]
    assert [system.get("look_ahead_ms") for system in systems] == [160, 640, None, None]
    assert [system.get("endpoint_ms") for system in systems] == [700, 700, None, None]
    assert short["laal_ms"] < long["laal_ms"]
    assert offline["wer"] < 0.25
    assert (finished["name"], offline["name"]) == ("tiny finished", "tiny offline")
    for system in (long, finished):
        assert system["wer_difference"] == pytest.approx(system["wer"] - offline["wer"])
    for system in systems:
        assert (system["clips"], system["failed"]) == (1, 1)
        assert min(system["real_time_factor"], system["cpu_per_audio_second"]) > 0
        assert 100 < system["peak_memory_mb"] < 10_000
    records = map(json.loads, (tmp_path / "clips.jsonl").read_text().splitlines())
    texts = {record["system"]: record["text"] for record in records if "text" in record}
    live = tiny.transcribe(weather.path, language="en", look_ahead_ms=160, endpoint_ms=700)
    assert texts[short["name"]] == live.text
    assert texts[finished["name"]] == tiny.transcribe(weather.path, language="en").text
    printed = capsys.readouterr()
    assert "tiny look-ahead 640" in printed.out
    assert "Failed: broken.wav" in printed.err
    assert "ced align" in printed.err
    assert "[2/2] tiny offline: 2 of 2 clips" in printed.err
    assert printed.out.startswith("Verdict\n- For a LAAL of ")
    assert "--refresh" not in printed.err

    with pytest.raises(SystemExit):
        main([*command, "--no-offline", "--workers=1", "--shifts=2"])
    assert "from the cache: 2. If you changed ced's code, run with --refresh" in capsys.readouterr().err
    shifted = json.loads((tmp_path / "results.json").read_text())["systems"][0]
    assert (shifted["clips"], shifted["failed"], len(shifted["wer_by_shift"])) == (1, 1, 2)
    assert shifted["wer_by_shift"][0] == short["wer"]


def test_commits_are_not_charged_for_the_second_pass():
    live, revised = systems = Sweep(["tiny"], fixed={"revise": True}, reviser="base").streaming_systems()
    assert (live.arguments["revise"], revised.arguments["revise"]) == (False, True)
    assert revised.name == "tiny balanced, revised by base"
    assert [job.weights.reviser for job in plan_jobs(systems, Conditions(), None, None, None)] == [
        None,
        "base",
    ]


def test_a_sweep_is_every_combination_and_loads_each_model_once():
    sweep = Sweep(
        ["tiny", "base"], adapters=["none", "default"], latencies=["low"], look_aheads_ms=[0, 320, 0]
    )
    systems = sweep.streaming_systems() + sweep.baselines()
    assert len({system.name for system in systems}) == len(systems) == 10
    assert systems[1].name == "tiny no adapter, low, look-ahead 320"
    assert (systems[0].series == systems[1].series != systems[2].series) and systems[1].point == "320"
    jobs = plan_jobs(systems, Conditions(), None, None, None)
    assert [len(job.systems) for job in jobs] == [2, 2, 2, 2, 1, 1]
    assert jobs[1].weights == Weights("tiny", None, None)


def test_a_system_is_described_by_each_setting_that_is_not_the_clips():
    fixed = {"prompt": "Siobhan", "vad": False}
    (system,) = Sweep(["tiny"], latencies=["low"], fixed=fixed).streaming_systems()
    assert not system.description.keys() & {"language", "sample_rate"}
    assert system.description.items() >= {"preset": "low", "chunk_ms": 240, **fixed}.items()
    assert Sweep(["tiny"], fixed=fixed).baselines()[0].arguments == {"beam_size": 1, "prompt": "Siobhan"}


def test_conditions_change_level_rate_and_length(sample):
    clip = Clip("a", sample.path)
    plain, rate, duration = Conditions().load(clip)
    np.testing.assert_allclose(Conditions(gain_db=-20).load(clip)[0], plain / 10, rtol=1e-6)
    assert Conditions(gain_db=60).load(clip)[0].max() == 1
    samples, rate, unpadded = Conditions(resample=8000, pad_ms=500).load(clip)
    assert (rate, unpadded) == (8000, duration)
    assert len(samples) == pytest.approx(8000 * (duration + 0.5), abs=1)
    assert not samples[-4000:].any()


def test_wall_time_adds_compute_and_backlog(monkeypatch):
    class Said:
        def to_dict(self):
            return {}

    class Stream:
        now = 0.0
        costs = iter([0.005, 0.05, 0.001, 0.002])

        def feed(self, samples=None):
            self.now += next(self.costs)
            return [Said()]

        finish = feed

    stream = Stream()
    monkeypatch.setattr(runner.time, "perf_counter", lambda: stream.now)
    events = runner.play(stream, np.zeros(60), 1000)  # pieces arrive at 20, 40 and 60 ms
    assert [event["wall_time"] for event in events] == [0.025, 0.09, 0.091, 0.093]


@pytest.fixture
def record(tmp_path, tiny, clips, monkeypatch):
    """Record one word in this process, with the shared model."""
    monkeypatch.setattr("ced.load", lambda *_, **__: tiny)
    word = Clip("word", clips["word"].path, language="en")

    def record(clip=word, conditions=None, refresh=False, version="1", shift_ms=0, **sweep):
        monkeypatch.setattr("ced.__version__", version)
        systems = Sweep(["tiny"], **sweep).streaming_systems()
        (job,) = plan_jobs(systems, conditions or Conditions(), TraceCache(tmp_path, refresh), None, 1)
        return runner.Recorder(job).record(clip, shift_ms)[0]

    record.clip = word
    return record


def test_the_cache_answers_only_for_the_same_weights_settings_audio_and_version(
    record, tiny, tmp_path, monkeypatch
):
    first = record()
    assert not first.cached
    assert record() == replace(first, cached=True)
    moved = shutil.copy(record.clip.audio, tmp_path / "moved.wav")
    assert record(replace(record.clip, audio=moved, text="other text"), latencies=["balanced"]).cached

    assert not record(refresh=True).cached
    assert not record(look_aheads_ms=[1280]).cached
    assert not record(fixed={"endpoint_ms": 300}).cached
    assert not record(conditions=Conditions(gain_db=-1)).cached
    assert not record(version="2").cached
    detecting = record(conditions=Conditions(language="auto"))
    assert detecting.language_detected and not detecting.cached and not first.language_detected

    for path in tmp_path.glob("*/*.json"):
        path.write_bytes(path.read_bytes()[:50])
    assert not record().cached
    monkeypatch.setattr(tiny, "fingerprint", "other weights")
    assert not record().cached


def test_a_shift_is_played_and_then_taken_off_the_times(record):
    plain, late, again = record(), record(shift_ms=1278), record(shift_ms=1278)
    assert again == replace(late, cached=True) and not late.cached
    assert late.events[-1]["audio_time"] == pytest.approx(plain.events[-1]["audio_time"], abs=0.002)
    plain_word, late_word = (
        next(event for event in trace.events if event["type"] == "commit")["words"][0]
        for trace in (plain, late)
    )
    assert late_word["end"] == pytest.approx(plain_word["end"], abs=0.4)


def test_an_error_costs_only_its_clip_and_is_not_cached(record, monkeypatch):
    assert "unknown language 'elvish'" in record(replace(record.clip, language="elvish")).reason
    with monkeypatch.context() as broken:
        broken.setattr(runner, "play", lambda *_: 1 / 0)
        assert record() == Failure("ZeroDivisionError: division by zero")
    assert not record().cached


def test_an_unknown_model_stops_the_run_with_one_line(tmp_path, sample, capsys):
    with pytest.raises(SystemExit) as stop:
        main(["eval", str(sample.path), f"--out={tmp_path}", "--model=huge"])
    (line,) = capsys.readouterr().err.splitlines()
    assert stop.value.code == 1
    assert "unknown model 'huge'" in line
