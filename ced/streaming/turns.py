"""How long a pause must last to close a segment, and with `turns` the event that then ends the turn."""

from ced.decoding.live import SegmentDecoder
from ced.decoding.recogniser import Recogniser
from ced.decoding.records import AudioContext
from ced.decoding.turns.features import turn_features
from ced.decoding.turns.head import wait_share
from ced.engine.batching import Passes
from ced.events import Commit, Event, Segment, TurnEnd
from ced.settings import StreamSettings
from ced.streaming.steps import Chunk
from ced.text.turn_text import TurnText

_GROUP_PAUSE_MS = 1200  # between the groups of a number
_NOISE_GRACE_MS = 500  # lets a true pause, which the detector hears late, close its segment first


class Turns:
    def __init__(self, recogniser: Recogniser) -> None:
        self._recogniser = recogniser
        self._said = TurnText()
        self._ending: float | None = None  # as judged at the pause after the latest words

    def closing_pause_ms(
        self, decoder: SegmentDecoder, heard: AudioContext, settings: StreamSettings
    ) -> Passes[int]:
        """For the pause that has begun."""
        pause_ms = settings.endpoint_ms
        self._ending = None
        if settings.turns and (word := decoder.last_word):
            features = yield from turn_features(self._recogniser.tokenizer, word, heard)
            self._ending = self._recogniser.turn_policy.ending(features)
            pause_ms = round(wait_share(self._ending) * settings.turn_wait_ms)
        if (settings.turns or settings.numerals) and decoder.ends_in_open_number:
            pause_ms = max(pause_ms, _GROUP_PAUSE_MS)
        return min(pause_ms, settings.turn_wait_ms) if settings.turns else pause_ms

    def follow(
        self, chunk: Chunk, events: list[Event], has_partial: bool, settings: StreamSettings
    ) -> list[Event]:
        """The end of the turn, if it comes with this chunk's events."""
        for event in events:
            if isinstance(event, Commit):
                self._said.add(event)
        reasons = {event.reason for event in events if isinstance(event, Segment)}
        # A noise that the detector takes for a voice gives no pause.
        wordless_ms = 1000 * (chunk.seconds(chunk.heard.frames) - self._said.end)
        is_overdue = not has_partial and wordless_ms >= settings.turn_wait_ms + _NOISE_GRACE_MS
        if not (reasons - {"length"} or is_overdue):
            return []
        text, ending = self._said.take(), self._ending if "pause" in reasons else float(not is_overdue)
        self._ending = None
        if not (text and settings.turns):
            return []
        return [TurnEnd(text, self._said.end, round(ending or 0.0, 3), chunk.audio_time)]
