"""The cues of several channels, in the order of their starts. People talk at once, so they may overlap."""

import math
from collections import defaultdict
from dataclasses import replace

from ced.events import Commit, Event, Segment, SpeechStart, is_last
from ced.text.subtitles import Cue, CueCutter

_LEAD_SECONDS = 2.0  # speech may turn out to have started this long before its first event


class ChannelCues:
    def __init__(self, live: bool = True) -> None:
        self._live = live
        self._cutters: defaultdict[int | None, CueCutter] = defaultdict(lambda: CueCutter(live))
        self._open_since: dict[int, float] = {}
        self._held: list[Cue] = []
        self._shown_from_ms = 0

    def feed(self, event: Event) -> list[Cue]:
        cues = self._cutters[event.channel].feed(event)
        if event.channel is None:
            return cues
        self._held += [replace(cue, channel=event.channel) for cue in cues]
        if self._live:  # to wait for another channel's earlier cue would make this one late
            return self._release(math.inf)
        if isinstance(event, SpeechStart):
            self._open_since.setdefault(event.channel, event.start)
        elif isinstance(event, Commit) and event.words:
            self._open_since.setdefault(event.channel, event.words[0].start)
        elif isinstance(event, Segment):
            self._open_since.pop(event.channel, None)
            self._open_since |= {event.channel: event.end} if event.reason == "length" else {}
        uncut = [start for cutter in self._cutters.values() if (start := cutter.open_since) is not None]
        horizon = min([event.audio_time, *self._open_since.values(), *uncut]) - _LEAD_SECONDS
        return self._release(math.inf if is_last(event) else horizon)

    def tick(self, audio_time: float) -> list[Cue]:
        for channel, cutter in self._cutters.items():
            self._held += [replace(cue, channel=channel) for cue in cutter.tick(audio_time)]
        return self._release(math.inf) if self._live else []

    def drain(self) -> list[Cue]:
        for channel, cutter in self._cutters.items():
            self._held += [replace(cue, channel=channel) for cue in cutter.drain()]
        return self._release(math.inf)

    def _release(self, before_seconds: float) -> list[Cue]:
        self._held.sort(key=lambda cue: cue.start_ms)
        cues = []
        while self._held and self._held[0].start_ms < before_seconds * 1000:
            cue = self._held.pop(0)
            start_ms = self._shown_from_ms = max(cue.start_ms, self._shown_from_ms)
            cues.append(replace(cue, start_ms=start_ms, end_ms=cue.end_ms + start_ms - cue.start_ms))
        return cues
