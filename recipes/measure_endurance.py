"""Speed and memory of one stream over an hour, in spans of six minutes. Linux only.

The same six minutes of audio repeat, so that the spans can be compared.

    python recipes/measure_endurance.py long/*.flac
"""

import argparse
import re
import time
from pathlib import Path

import numpy as np

import ced
from ced.audio.io.files import read_audio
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
    arguments = parser.parse_args()
    stream = ced.load(arguments.model).stream()
    audio = np.resize(
        np.concatenate([read_audio(path) for path in arguments.audio]), (SPAN_SECONDS, SAMPLE_RATE)
    )
    print("| Minutes | Words | CPU s per audio s | Resident MB | Peak MB |\n|---|---|---|---|---|")
    for span in range(1, arguments.spans + 1):
        started = time.process_time()
        events = [event for second in audio for event in stream.feed(second)]
        cost = (time.process_time() - started) / SPAN_SECONDS
        words = sum(len(event.words) for event in events if isinstance(event, ced.Commit))
        print(
            f"| {span * 6} | {words} | {cost:.3f} | {megabytes('VmRSS')} | {megabytes('VmHWM')} |", flush=True
        )


if __name__ == "__main__":
    main()
