"""Measures how much a better commit policy could gain. It writes three systems for `ced eval --events`.

`patient` commits each word once the decoder has heard 1.3 s past it. `oracle` commits a word as soon as it
equals the patient stream's word, which no real policy can know. `general head` is the policy that runs
without an adapter.

    python recipes/measure_oracle.py dev.jsonl --limit 40 --out runs/oracle
"""

import argparse
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import ced
from ced.data.corpora import load_corpus
from ced.decoding.commit import Candidate, CommitPolicy
from ced.decoding.heads import CommitHead
from ced.decoding.records import AudioContext
from ced.streaming.state import StreamState
from ced.streaming.stream import Stream
from ced.training.calibration import PATIENCE_FRAMES, PatientPolicy, spelling


@dataclass
class Oracle:
    expected: list[str]

    def settle(
        self, words: Sequence[Candidate], context: AudioContext, risk: float, final: bool
    ) -> list[float]:
        count = 0
        for word in words:
            # Searching a few words ahead lets the oracle recover after a word that never matched.
            if spelling(word) in self.expected[:3]:
                del self.expected[: self.expected.index(spelling(word)) + 1]
            elif not final and context.frames - word.last_frame < PATIENCE_FRAMES:
                break
            count += 1
        return [1.0] * count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--limit", type=int, default=40)
    parser.add_argument("--model", default="base")
    parser.add_argument("--adapter")
    arguments = parser.parse_args()
    model = ced.load(arguments.model, adapter=arguments.adapter)
    records: dict[str, list[dict]] = {}
    for clip in load_corpus(arguments.data).sample(arguments.limit).clips:
        samples, _ = clip.read(16_000)
        settings = model.stream(language=clip.language).settings
        patient = PatientPolicy()
        # The oracle shares the patient policy's list of words. That policy runs first, and fills the list.
        policies: dict[str, CommitPolicy] = {"patient": patient, "oracle": Oracle(patient.committed)}
        for name, policy in (policies | {"general head": CommitHead.general()}).items():
            stream = Stream(StreamState(replace(model.recogniser, policy=policy), settings))
            events = stream.feed(samples) + stream.finish()
            header = {"type": "system", "version": 1, "name": name, "model": arguments.model}
            records.setdefault(name, [header]).extend(event.to_dict() | {"file": clip.id} for event in events)
    arguments.out.mkdir(parents=True, exist_ok=True)
    for name, rows in records.items():
        path = arguments.out / f"{name.replace(' ', '-')}.jsonl"
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))


if __name__ == "__main__":
    main()
