"""Names come from users' files, and may hold characters that XML forbids."""

import json
import os
import re
import shutil
from xml.etree import ElementTree

import pytest

from ced.cli.main import main


@pytest.mark.skipif(os.name != "posix", reason="Windows allows no control character in a file's name")
def test_control_characters_in_names_leave_the_report_well_formed(tmp_path, sample):
    odd = "a\x01\x1b[31m\x08z"
    shutil.copy(sample.path, tmp_path / f"{odd}.wav")
    corpus, events = tmp_path / f"{odd}.jsonl", tmp_path / "events.jsonl"
    corpus.write_text(json.dumps({"path": f"{odd}.wav", "text": "good day", "words": [["good", 0, 1]]}))
    rows = [
        {"type": "system", "version": 1, "name": f"peer\ufffe{odd}"},
        {"type": "commit", "file": f"{odd}.wav", "text": "good night", "audio_time": 2},
        {"type": "done", "file": f"{odd}.wav", "audio_time": 5},
    ]
    events.write_text("\n".join(map(json.dumps, rows)))
    out = tmp_path / "out"
    with pytest.raises(SystemExit) as exit:
        main(["eval", str(corpus), f"--events={events}", "--no-streaming", "--no-offline", f"--out={out}"])
    assert not exit.value.code

    shown = "a\ufffd\ufffd[31m\ufffdz"
    labels = "".join(ElementTree.parse(out / "wer-latency.svg").getroot().itertext())
    assert f"{shown}, 2 words" in labels and f"peer\ufffd{shown}" in labels
    for name in ("report.html", "results.md"):
        assert not re.search("[\x00-\x08\x0b-\x1f\ufffe]", (out / name).read_text(encoding="utf-8")), name
    assert json.loads((out / "results.json").read_bytes())["corpora"][0]["name"] == odd
