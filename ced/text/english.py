"""A stream's events with the translation in place of the transcript, for formats that hold one text."""

from ced.events import Commit, Event, Partial, Revision, Translation


def in_english(event: Event) -> Event:
    if isinstance(event, Translation):
        return Commit(event.text, event.words, event.audio_time, "en", event.channel)
    if isinstance(event, Commit | Partial | Revision):  # it still tells the time
        return Partial("", event.audio_time, event.channel)
    return event
