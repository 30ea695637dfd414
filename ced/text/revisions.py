"""Replacing the commits in a stream's events with their revisions or with their translation."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from ced.events import Commit, Done, Event, Partial, Revision, Segment, Translation, Word
from ced.text.scripts import end_of, spaced_after


class ChannelRevisions:
    """A `RevisionApplier` for each channel."""

    def __init__(self) -> None:
        self._appliers: defaultdict[int | None, RevisionApplier] = defaultdict(RevisionApplier)

    @property
    def held_text(self) -> str:
        return "".join(applier.held_text for applier in self._appliers.values())

    def feed(self, event: Event) -> list[Event]:
        return self._appliers[event.channel].feed(event)

    def drain(self) -> list[Event]:
        return [event for applier in self._appliers.values() for event in applier.drain()]


class RevisionApplier:
    """Holds one channel's commits and segments until a revision replaces them.

    Those that no revision covers come out unchanged.
    """

    def __init__(self) -> None:
        self._held: list[Commit | Segment] = []
        self.text = ""  # the last characters of the text released so far

    @property
    def held_text(self) -> str:
        return "".join(event.text for event in self._held if isinstance(event, Commit))

    def feed(self, event: Event) -> list[Event]:
        """Returns the events that are now final. A revision comes out as a commit and a segment."""
        match event:
            case Commit() | Segment():
                self._held.append(event)
                return []
            case Revision():
                return self._apply(event)
            case Done():
                return [*self.drain(), event]
        return [event]

    def drain(self) -> list[Event]:
        held, self._held = self._held, []
        return self._release(held)

    def _apply(self, revision: Revision) -> list[Event]:
        # The revision replaces the held events from `first` to `stop`. Both bounds lie just before a commit
        # that has words, so that punctuation and `Segment` events stay with the word before them.
        with_words = [
            (index, event.words)
            for index, event in enumerate(self._held)
            if isinstance(event, Commit) and event.words
        ]
        stop = next((index for index, words in with_words if words[-1].end > revision.end), len(self._held))
        first = next((index for index, words in with_words if _is_from(words, revision.start)), stop)
        first = first if with_words and first > with_words[0][0] else 0
        last = max((index for index, _ in with_words if index < stop), default=0)
        closing = next((each for each in self._held[last:stop] if isinstance(each, Segment)), None)
        released = self._release(self._held[:first])
        del self._held[:stop]
        time, language, channel = revision.audio_time, revision.language, revision.channel
        commit = Commit(spaced_after(self.text, revision.text), revision.words, time, language, channel)
        reason = closing.reason if closing else "length"
        segment = Segment(
            revision.text.strip(), revision.start, revision.end, language, reason, time, channel
        )
        return released + self._release([commit, segment])

    def _release(self, events: list[Commit | Segment]) -> list[Event]:
        added = "".join(event.text for event in events if isinstance(event, Commit))
        self.text = end_of(self.text + added)
        return list(events)


def _is_from(words: Sequence[Word], start: float) -> bool:
    """Whether these words belong to a revision that begins at `start`.

    Words that end exactly at `start` do not, unless they have no length and so also begin there.
    """
    return words[-1].end > start or words[0].start >= start


def apply_revisions(events: Iterable[Event]) -> Iterator[Event]:
    applier = ChannelRevisions()
    for event in events:
        yield from applier.feed(event)
    yield from applier.drain()


def in_english(event: Event) -> Event:
    """Turns translations into commits and hides the original text, so that formatters write the English."""
    if isinstance(event, Translation):
        return Commit(event.text, event.words, event.audio_time, "en", event.channel)
    if isinstance(event, Commit | Partial | Revision):  # an empty partial still carries `audio_time`
        return Partial("", event.audio_time, event.channel)
    return event
