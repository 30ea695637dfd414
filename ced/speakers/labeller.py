"""Gives each word of a live stream a speaker as it is committed, from the audio that has come by then.

A window of audio slides along with the words, and is embedded each time that it has moved far enough.
Speakers mostly change between phrases, so the window never reaches outside its word's phrase.
"""

from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ced.audio.units import FRAME_SAMPLES, FRAMES_PER_SECOND, Samples
from ced.events import Commit, Word
from ced.speakers.separation import LEAST_SECONDS, Vector
from ced.speakers.voices import Voices
from ced.text.scripts import ends_sentence, is_ending
from ced.text.transcript import find_words

_WINDOW_SECONDS = 1.5
_AHEAD_SECONDS = 0.5  # a full window reaches this far past its word
# How far the window moves between embeddings, and how much it grows between them at the start of a phrase.
_HOP_SECONDS, _HOP_SECONDS_WHILE_SHORT = 0.75, 0.3
_PAUSE_FRAMES = 10  # this many frames without voice end a phrase
_PHRASE_GAP_SECONDS = 1  # so does this gap between two words, whatever the voice detector says
_MARGIN_SECONDS = 0.1  # allowed for errors in word times
_REMEMBERED_CHANGES = 256
_TAIL_CHARACTERS = 8

SpeakerChange = tuple[float, int]  # from this time on, that speaker


@dataclass(frozen=True)
class Sound:
    """Recent audio, and for each whole frame whether the voice detector found speech."""

    start: float  # its time in the stream
    samples: Samples
    voiced: NDArray[np.bool_]

    def frame(self, seconds: float) -> int:
        return min(max(round((seconds - self.start) * FRAMES_PER_SECOND), 0), len(self.voiced))

    def next_pause(self, seconds: float) -> float:
        """The start of the first pause after this time, or else the end of the sound."""
        first = self.frame(seconds)
        at = self.voiced[first:].tobytes().find(bytes(_PAUSE_FRAMES))
        return self.start + (len(self.voiced) if at < 0 else first + at) / FRAMES_PER_SECOND

    def speech(self, start: float, stop: float) -> Samples:
        frames = self.samples[: len(self.voiced) * FRAME_SAMPLES].reshape(-1, FRAME_SAMPLES)
        within = slice(self.frame(start), self.frame(stop))
        return frames[within][self.voiced[within]].ravel()


class SpeakerLabeller:
    def __init__(self, embed: Callable[[Samples], Vector], max_speakers: int) -> None:
        self._embed, self.voices = embed, Voices(max_speakers)
        self._tail = "."  # the last characters of the text so far
        self._last_word_end = self._phrase_start = 0.0
        self._judged_until: float | None = None  # the end of this phrase's latest window, if it has had one
        # For labelling revisions and translations. These are better than the commits' labels, since a
        # phrase's first words are corrected once its first full window has been heard.
        self.changes: deque[SpeakerChange] = deque(maxlen=_REMEMBERED_CHANGES)

    def label(self, commit: Commit, sound: Sound) -> Commit:
        placed, rest = find_words([commit])
        opens, endings = [], []  # for each word: whether it opens a phrase, and whether it ends the last word
        for between, word in placed:
            pause_start = sound.next_pause(self._last_word_end - _MARGIN_SECONDS)
            has_paused = pause_start < word.start - _MARGIN_SECONDS
            is_apart = has_paused or word.start - self._last_word_end > _PHRASE_GAP_SECONDS
            endings.append(between is not None and is_ending(self._tail, between, word.text))
            opens.append(not endings[-1] and (is_apart or ends_sentence(self._tail + (between or ""))))
            self._tail, self._last_word_end = word.text, word.end
        self._tail = (self._tail + rest)[-_TAIL_CHARACTERS:]
        words = []
        for index, word in enumerate(commit.words):
            if opens[index]:
                self._phrase_start, self._judged_until = word.start, None
            later = zip(commit.words[index + 1 :], opens[index + 1 :], strict=True)
            is_closed = index + 1 == len(opens) and ends_sentence(self._tail)
            later_phrases = (each.start for each, is_first in later if is_first)
            end = next(later_phrases, word.end if is_closed else np.inf)
            if not endings[index]:  # the rest of a word keeps that word's speaker
                self._judge(word, sound, min(end, sound.next_pause(word.end - _MARGIN_SECONDS)))
            words.append(replace(word, speaker=self.voices.speaker))
        return replace(commit, words=tuple(words))

    def _judge(self, word: Word, sound: Sound, phrase_end: float) -> None:
        """Updates the current speaker from the window around this word, if that has enough new audio."""
        first, judged = self._phrase_start, self._judged_until
        stop = min(phrase_end, max(word.end + _AHEAD_SECONDS, first + _WINDOW_SECONDS))
        start = max(first, stop - _WINDOW_SECONDS)
        is_short = judged is None or judged - first < _WINDOW_SECONDS - _HOP_SECONDS_WHILE_SHORT
        if judged is not None and stop - judged < (_HOP_SECONDS_WHILE_SHORT if is_short else _HOP_SECONDS):
            return
        speech = sound.speech(start, stop)
        seconds = len(speech) / FRAME_SAMPLES / FRAMES_PER_SECOND
        if seconds < LEAST_SECONDS:
            return
        new_seconds = seconds if judged is None else min(stop - judged, seconds)
        speaker = self.voices.assign(self._embed(speech), seconds, new_seconds, opens_phrase=is_short)
        self._judged_until = stop
        since = first if is_short else word.start
        while self.changes and self.changes[-1][0] >= since:
            self.changes.pop()
        if not self.changes or self.changes[-1][1] != speaker:
            self.changes.append((since, speaker))


def with_speakers(words: Sequence[Word], changes: Sequence[SpeakerChange]) -> tuple[Word, ...]:
    """Labels other words for the same audio, such as a revision or a translation, by their times."""
    times = [time for time, _ in changes]

    def speaker(word: Word) -> int:
        return changes[max(bisect_right(times, (word.start + word.end) / 2) - 1, 0)][1] if changes else 0

    return tuple(replace(word, speaker=speaker(word)) for word in words)
