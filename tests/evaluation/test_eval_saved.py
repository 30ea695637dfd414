"""`ced eval` on saved events, which needs no model: pooling, failures and the files that it writes."""

import json
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from full_disk import disk_full_after

from ced.cli.main import main
from ced.evaluation.tables import build_tables, print_tables

NAME = "<b>$a|b$</b> [red]"
SPEECH = [
    {"path": "a.wav", "text": "good day", "language": "en", "words": [["good", 0, 1], ["day", 1, 2]]},
    {"path": "<i>.wav", "text": "so long", "language": "en", "words": [["so", 0, 1], ["long", 1, 2]]},
    {"path": "broken.wav", "text": "lost", "language": "en"},
    {"path": "absent.wav", "text": "lost", "language": "en"},
    {"path": "cut.wav", "text": "lost", "language": "en"},
    {"path": "untranscribed.wav", "language": "en"},
]


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def said(file, text, time=2.5):
    done = {"type": "done", "text": text, "audio_time": 4.0, "cpu_seconds": 2.0, "file": file}
    return [{"type": "commit", "text": text, "audio_time": time, "file": file}, done]


def run(folder, *arguments):
    arguments = ["eval", "--no-streaming", "--no-offline", "--out", folder / "out", *arguments]
    with pytest.raises(SystemExit) as stop:
        main([str(argument) for argument in arguments])
    return stop.value.code


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    corpora = [
        write_lines(folder / "speech.jsonl", SPEECH),
        write_lines(folder / "japanese.jsonl", [{"path": "j.wav", "text": "今日は晴れ", "language": "ja"}]),
        write_lines(folder / "noise.jsonl", [{"path": "rain.wav"}]),
    ]
    events = [
        {"type": "system", "version": 1, "name": NAME, "chunk_ms": 1000},
        {"type": "unheard_of"},
        *said("a.wav", "Good day."),
        *said(str(folder / "<i>.wav"), "So wrong", 3.0),
        {"type": "error", "message": "<script>bad</script>", "file": "broken.wav"},
        said("cut.wav", "lost")[0],
        *said("untranscribed.wav", "hello"),
        said("elsewhere/j.wav", "今日晴れ")[1],
        *said("rain.wav", "Thank you."),
    ]
    assert run(folder, *corpora, "--events", write_lines(folder / "other.jsonl", events)) == 0
    return folder / "out"


@pytest.fixture(scope="module")
def system(out):
    return json.loads((out / "results.json").read_text())["systems"][0]


def test_corpora_are_pooled_and_also_given_apart(system):
    assert (system["name"], system["chunk_ms"], system["wer"], system["cer"]) == (NAME, 1000, 2 / 9, 1 / 5)
    wers = {name: corpus["wer"] for name, corpus in system["corpora"].items()}
    assert wers == {"speech": 1 / 4, "japanese": 1 / 5, "noise": None}
    assert system["languages"]["ja"]["unit"] == "character"
    assert system["corpora"]["noise"]["inserted_words"] == 2
    assert (system["latency_p50_ms"], system["latency_p90_ms"]) == (1500, 1900)  # of 500, 1500 and 2000
    assert system["cpu_per_audio_second"] == 0.5


def test_every_failed_clip_is_counted_and_named(system, out):
    assert (system["clips"], system["failed"]) == (4, 4)
    assert {failure["clip"]: failure["reason"] for failure in system["failures"]} == {
        "broken.wav": "<script>bad</script>",
        "absent.wav": "no saved events for it",
        "cut.wav": "its events stop before done",
        "untranscribed.wav": "it has no transcript",
    }
    records = [json.loads(line) for line in (out / "clips.jsonl").read_text().splitlines()]
    assert (len(records), records[0]["latencies_ms"]) == (8, [1500, 500])


def test_a_narrow_terminal_breaks_no_figure(out, capsys):
    tables = build_tables(json.loads((out / "results.json").read_text()))
    print_tables(tables, width=60)
    printed = capsys.readouterr().out
    assert max(map(len, printed.splitlines())) <= 60
    assert all(cell in printed for table in tables for row in table.rows for cell in row)


def test_the_report_stands_alone_and_keeps_text_as_text(out):
    page = (out / "report.html").read_text()
    tags, links = set(), []

    class Reader(HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.add(tag)
            links.extend(value for name, value in attributes if name.endswith(("href", "src")))

    Reader().feed(page)
    assert not tags & {"b", "i", "script"}
    assert links
    assert all(link.startswith("#") for link in links)
    assert "so <del>long</del> <ins>wrong</ins>" in page
    assert ">1500 ms</text>" in page  # the timeline
    assert "ced align" in page
    assert page.index("1500 ms or more, pick &lt;b&gt;") < page.index("<svg")
    assert NAME in ElementTree.parse(out / "wer-latency.svg").getroot().itertext()
    assert r"| \<b\>$a\|b$\</b\> \[red\] | 22.22 " in (out / "results.md").read_text()


@pytest.mark.parametrize(
    ("events", "message"),
    [
        ([{"type": "commit", "text": "a", "audio_time": 1}], "line 1: the event names no file"),
        ([{"type": "commit", "text": "a", "file": "a.wav"}], "line 1: audio_time is missing"),
        (said("a.wav", "a", time="2"), "line 1: audio_time must be a number of zero or more, not '2'"),
        (said("a.wav", "a", time=float("nan")), "line 1: audio_time must be a number"),
        ([said("a.wav", "a")[1] | {"cpu_seconds": -1}], "line 1: cpu_seconds must be a number"),
        (said("a.wav", 5), "line 1: text must be text, not 5"),
        ([{"type": "system", "offline": "no"}], "line 1: offline must be true or false"),
        ([{"type": "commit", "audio_time": 1, "file": "a.wav"}], "line 1: a commit needs its text"),
        (said("a.wav", "a", time=9), "line 2: audio_time goes back"),
        (said("a.wav", "a") * 2, "line 3: a.wav has already ended"),
        ([{"type": "system", "version": 2}], "line 1: version must be 1, the only one that ced reads, not 2"),
        (said("z.wav", "a"), "such as z.wav, are not among"),
        ([], "no events"),
        (
            [{"type": "error", "message": "no disk", "file": "a.wav"}],
            "no clip could be scored for other: no disk",
        ),
    ],
)
def test_bad_events_get_one_line(tmp_path, capsys, events, message):
    corpus = write_lines(tmp_path / "speech.jsonl", SPEECH[:1])
    assert run(tmp_path, corpus, "--events", write_lines(tmp_path / "other.jsonl", events)) == 1
    assert message in capsys.readouterr().err.splitlines()[-1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "nothing to score"),
        (["--streaming", "--look-ahead-ms", "0,soon"], "--look-ahead-ms takes whole numbers"),
        (["--streaming", "--chunk-ms", "320,20"], "chunk_ms must be a whole number from 160"),
        (["--streaming", "--latency", "low,fast"], "unknown latency 'fast'"),
        (["--streaming", "--precision", "int4"], "unknown precision 'int4'"),
        (["--streaming", "--gain-db", "nan"], "gain_db must be from"),
        (["--streaming", "--shifts", "0"], "shifts must be from 1 to 10, not 0"),
        (["--streaming", "--resample", "8"], "resample must be from 4000"),
        (["--streaming", "nowhere.jsonl"], "nowhere.jsonl: no such file"),
        (["--streaming", "--cache", __file__], "cannot write in the folder"),
    ],
)
def test_bad_settings_stop_it_before_any_work(tmp_path, capsys, arguments, message):
    assert run(tmp_path, write_lines(tmp_path / "speech.jsonl", SPEECH), *arguments) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def score(folder, events):
    corpus = write_lines(folder / "speech.jsonl", SPEECH[:1])
    assert run(folder, corpus, "--events", write_lines(folder / "other.jsonl", events)) == 0
    return json.loads((folder / "out" / "results.json").read_text())["systems"][0]


def test_equivalences_come_from_a_file_and_are_recorded(tmp_path, capsys):
    corpus = write_lines(tmp_path / "speech.jsonl", [{"path": "a.wav", "text": "the wi-fi [noise] is off"}])
    events = write_lines(tmp_path / "other.jsonl", said("a.wav", "The WiFi is off."))
    (tmp_path / "same.txt").write_text("# Ours\r\n\r\nwifi=Wi-Fi \r\n[noise] =", encoding="utf-16")
    for flags, wer in (([], 3 / 6), (["--equivalences", tmp_path / "same.txt"], 0)):
        assert run(tmp_path, corpus, "--events", events, *flags) == 0
        results = json.loads((tmp_path / "out" / "results.json").read_text())
        assert results["systems"][0]["wer"] == wer
        assert ("the line: [noise] =" in capsys.readouterr().err) == (not flags)
    assert results["settings"]["equivalences"] == [["wifi", "Wi-Fi"], ["[noise]"]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a = b\nwifi,wi-fi", "line 2: 'wifi,wi-fi' has no '='"),
        ("& = and", "line 1: each form needs a letter or a digit, and '&' has none"),
        ("a = b =", "line 1: each form needs"),
        ("a = b # why", "line 1: a comment needs a line of its own"),
        ("a = " + "b" * 101, "line 1: a form may have 100 characters"),
        ("# nothing", "no equivalences in it"),
    ],
)
def test_bad_equivalences_get_one_line(tmp_path, capsys, text, message):
    (tmp_path / "same.txt").write_text(text)
    corpus = write_lines(tmp_path / "speech.jsonl", SPEECH[:1])
    assert run(tmp_path, corpus, "--streaming", "--equivalences", tmp_path / "same.txt") == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_workers_share_only_the_cores_that_this_process_may_use(tmp_path, monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: 64)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0, 1, 2, 3}, raising=False)
    corpus = write_lines(tmp_path / "speech.jsonl", SPEECH[:1])
    events = write_lines(tmp_path / "other.jsonl", said("a.wav", "Good day."))
    assert run(tmp_path, corpus, "--events", events, "--workers", 2) == 0
    assert json.loads((tmp_path / "out" / "results.json").read_text())["settings"]["threads"] == 2


def test_event_types_may_be_in_capitals(tmp_path):
    events = [{"type": "system", "name": "Mine", "chunk_ms": 500.0}, *said("a.wav", "Good day.")]
    expected = score(tmp_path, events)
    assert (expected["name"], expected["chunk_ms"], expected["wer"]) == ("Mine", 500, 0)
    for spell in (str.upper, str.title):
        assert score(tmp_path, [event | {"type": spell(event["type"])} for event in events]) == expected


def test_text_in_an_unknown_type_of_event_is_pointed_out(tmp_path, capsys):
    commit, done = said("a.wav", "Good")
    score(tmp_path, [{"type": "speech_start"}, commit, commit | {"type": "final", "text": " day"}, done])
    [remark] = [line for line in capsys.readouterr().err.splitlines() if "not scored" in line]
    assert "line 3: events of type 'final'" in remark


def test_results_are_replaced_all_together_or_not_at_all(tmp_path, capsys):
    score(tmp_path, said("a.wav", "Good day."))
    before = {path: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    events = write_lines(tmp_path / "other.jsonl", said("a.wav", "Bad day."))
    with disk_full_after(len(before[tmp_path / "out" / "report.html"]) // 2):
        assert run(tmp_path, tmp_path / "speech.jsonl", "--events", events) == 1
    assert "cannot write" in capsys.readouterr().err
    assert {path: path.read_bytes() for path in (tmp_path / "out").iterdir()} == before


def test_each_system_is_paired_with_the_first_and_the_one_before(tmp_path, capsys):
    texts = {"A": "good day", "B": "good", "C": "bad way", "D": "good day"}
    flags = []
    for name, text in texts.items():
        events = [{"type": "system", "name": name}, *said("a.wav", text), *said("<i>.wav", "so long")]
        flags += ["--events", write_lines(tmp_path / f"{name}.jsonl", events)]
    assert run(tmp_path, write_lines(tmp_path / "speech.jsonl", SPEECH[:2]), *flags) == 0
    pairs = json.loads((tmp_path / "out" / "results.json").read_text())["comparisons"]
    differences = {pair["system"] + pair["against"]: pair["wer_difference"] for pair in pairs}
    assert differences == {"BA": 0.25, "CA": 0.5, "CB": 0.25, "DA": 0, "DC": -0.5}
    assert "+25.00 [+0.00, +50.00]" in capsys.readouterr().out
