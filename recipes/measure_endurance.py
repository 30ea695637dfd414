"""Measures the speed and memory of one stream over an hour, in spans of six minutes. Linux only.

The same six minutes of audio repeat, so that the spans can be compared.

    python recipes/measure_endurance.py long/*.flac [--speakers] [--translate]
"""

import argparse
import re
import time
from pathlib import Path

import numpy as np

import ced
from ced.audio.files import read_audio
from ced.audio.units import SAMPLE_RATE

SPAN_SECONDS = 360


def megabytes(field: str) -> int:
    match = re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    assert match
    return int(match[1]) // 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("audio", nargs="+")
    parser.add_argument("--model", default="base")
    parser.add_argument("--spans", type=int, default=10)
    parser.add_argument("--speakers", action="store_true")
    parser.add_argument("--translate", action="store_true")
    arguments = parser.parse_args()
    stream = ced.load(arguments.model).stream(speakers=arguments.speakers, translate=arguments.translate)
    audio = np.resize(
        np.concatenate([read_audio(path) for path in arguments.audio]), (SPAN_SECONDS, SAMPLE_RATE)
    )
    print("| Minutes | Words | Speakers | Commit p50, ms | CPU s per audio s | Resident MB | Peak MB |")
    print("|---" * 7 + "|")
    for span in range(1, arguments.spans + 1):
        started = time.process_time()
        events = [event for second in audio for event in stream.feed(second)]
        cost = (time.process_time() - started) / SPAN_SECONDS
        words = [(word, event) for event in events if isinstance(event, ced.Commit) for word in event.words]
        lag_ms = 1000 * np.median([event.audio_time - word.end for word, event in words])
        heard = f"{len(words)} | {len({word.speaker for word, _ in words})} | {lag_ms:.0f}"
        print(
            f"| {span * 6} | {heard} | {cost:.3f} | {megabytes('VmRSS')} | {megabytes('VmHWM')} |", flush=True
        )


if __name__ == "__main__":
    main()
