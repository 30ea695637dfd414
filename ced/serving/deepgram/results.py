"""Turns a stream's events into the messages of Deepgram's live protocol.

Deepgram's clients join final results with spaces, so a result must not end inside a word or before its
punctuation. Commits therefore gather into a *phrase*, which becomes final only when the next word or a pause
has come. That also puts words into the result that has `speech_final`, which matters because many clients
skip an empty result. Until the phrase is final, interim results show it.

After a SpeechStarted, a voice agent waits for `speech_final` or for an UtteranceEnd. Some clients act on only
one of the two, so each SpeechStarted is followed by both, even if the sound had no words.
"""

import math
from collections import Counter
from collections.abc import Iterator

from ced.events import Commit, Done, Flushed, Partial, Segment, SpeechStart, TurnEnd, is_last
from ced.serving.deepgram.calls import (
    Call,
    is_punctuation,
    mean_confidence,
    opens_word,
    styled_text,
    word_record,
)
from ced.serving.deepgram.options import LiveOptions
from ced.serving.session import Progress
from ced.serving.sockets import Message
from ced.text.transcript import spelled_words

MAX_PHRASE_SECONDS = 3.0
COMMIT_GRACE_SECONDS = 1.5  # within a segment, a word may have been spoken this long before it shows


class Results:
    """Renders the events of one channel."""

    def __init__(
        self, options: LiveOptions, call: Call, language: str | None = None, channel: int = 0
    ) -> None:
        """`language` is the stream's fixed language, or None if it is detected."""
        self._options, self._call, self._channel = options, call, [channel, call.channels]
        self._commits: list[Commit] = []  # those of the current phrase
        self._partial = ""
        self._shown = ""  # the text of the latest interim result
        self._final_until = 0.0  # where the last final result ended
        self._last_word_end = 0.0
        self._words_await_gap = False  # there are words since the last UtteranceEnd
        self._speaking = False
        self._owes_speech_final = self._owes_utterance_end = False
        self._latest_language = language

    @property
    def _phrase(self) -> str:
        return "".join(commit.text for commit in self._commits)

    def render(self, item: object) -> Iterator[Message]:
        match item:
            case SpeechStart():
                yield from self._end_utterance_after_gap(item.start)
                yield from self._start_speech(item.start)
            case Partial():
                self._partial = item.text
                yield from self._interim(item.audio_time)
            case Commit() if item.words or self._speaking:  # punctuation alone opens no turn
                yield from self._commit(item)
            case Segment():
                yield from self._segment(item)
            case TurnEnd() if self._speaking:  # the turn is over, though a noise keeps the segment open
                self._speaking = False
                yield from self._end_speech(item.end)
            case Flushed():
                yield from self._end_speech(item.audio_time, from_finalize=True)
            case Progress() if not self._partial:
                grace_seconds = COMMIT_GRACE_SECONDS if self._speaking else 0.0
                yield from self._end_utterance_after_gap(item.decoded - grace_seconds)
            case Done():
                quiet_until = math.inf if self._options.vad_events else item.audio_time
                yield from self._end_utterance_after_gap(quiet_until)
                if is_last(item):
                    yield {"type": "Metadata", **self._call.summary(item.audio_time)}

    def _start_speech(self, at: float) -> Iterator[Message]:
        if self._options.vad_events and not self._speaking:
            self._owes_speech_final = self._owes_utterance_end = True
            yield {"type": "SpeechStarted", "channel": self._channel, "timestamp": at}
        self._speaking = True

    def _segment(self, segment: Segment) -> Iterator[Message]:
        # After a cut for length the speaker goes on. But a segment without text is noise, which may not end.
        if segment.reason == "length" and segment.text:
            return
        self._speaking, self._partial = False, ""
        if segment.reason != "flush":
            yield from self._end_speech(segment.end)

    def _end_speech(self, until: float, *, from_finalize: bool = False) -> Iterator[Message]:
        speech_final, self._owes_speech_final = self._owes_speech_final, False
        if speech_final or from_finalize:
            yield self._final(until, speech_final=speech_final, from_finalize=from_finalize)
        if self._owes_utterance_end and not self._words_await_gap:
            yield from self._utterance_end()

    def _commit(self, commit: Commit) -> Iterator[Message]:
        if commit.words and opens_word(commit.text):
            yield from self._end_utterance_after_gap(commit.words[0].start)
            if self._phrase_is_over():
                yield self._final(self._last_word_end)
        if commit.words:
            yield from self._start_speech(commit.words[0].start)
            self._last_word_end, self._words_await_gap = commit.words[-1].end, True
        self._commits.append(commit)
        self._latest_language = commit.language or self._latest_language
        self._partial, self._owes_speech_final = "", True
        yield from self._interim(commit.audio_time)

    def _phrase_is_over(self) -> bool:
        if not (words := spelled_words(self._commits)):
            return False
        return words[-1].end - words[0].start >= MAX_PHRASE_SECONDS or is_punctuation(self._phrase[-1])

    def _end_utterance_after_gap(self, quiet_until: float) -> Iterator[Message]:
        gap_ms = self._options.utterance_gap_ms
        quiet_seconds = quiet_until - self._last_word_end
        if gap_ms is not None and self._words_await_gap and quiet_seconds >= gap_ms / 1000:
            if self._phrase:
                yield self._final(self._last_word_end)
            yield from self._utterance_end()

    def _utterance_end(self) -> Iterator[Message]:
        self._words_await_gap = self._owes_utterance_end = False
        if self._options.utterance_gap_ms is not None:
            yield {"type": "UtteranceEnd", "channel": self._channel, "last_word_end": self._last_word_end}

    def _interim(self, until: float) -> Iterator[Message]:
        transcript = styled_text(self._phrase + self._partial, self._options)
        if self._options.interim_results and transcript != self._shown:
            self._shown = transcript
            if transcript:  # LiveKit takes any text for a start of speech
                self._owes_speech_final = True
                self._owes_utterance_end |= self._options.vad_events
            yield self._result(transcript, until, is_final=False)

    def _final(self, until: float, *, speech_final: bool = False, from_finalize: bool = False) -> Message:
        until = max(until, self._final_until, *(word.end for word in spelled_words(self._commits)))
        result = self._result(styled_text(self._phrase, self._options), until, is_final=True)
        result["speech_final"] = speech_final and self._options.endpointing is not False
        result["from_finalize"] = from_finalize
        self._commits, self._shown, self._final_until = [], "", until
        return result

    def _result(self, transcript: str, until: float, *, is_final: bool) -> Message:
        return {
            "type": "Results",
            "channel_index": self._channel,
            "start": self._final_until,
            "duration": round(max(0.0, until - self._final_until), 3),
            "is_final": is_final,
            "speech_final": False,
            "from_finalize": False,
            "channel": {"alternatives": [self._alternative(transcript)]},
            "metadata": self._call.metadata,
        }

    def _alternative(self, transcript: str) -> Message:
        words = [word_record(word, self._options) for word in spelled_words(self._commits)]
        record = {"transcript": transcript, "confidence": mean_confidence(words), "words": words}
        # Leave `languages` out until there is one, because LiveKit fails on an empty list.
        if self._options.language == "multi" and (latest := self._latest_language):
            language_at = {word.start: commit.language for commit in self._commits for word in commit.words}
            for word in words:
                word["language"] = language_at[word["start"]]
            counts = Counter(word["language"] for word in words)
            record["languages"] = [language for language, _ in counts.most_common()] or [latest]
        return record
