"""A stream's events as Deepgram's messages.

Deepgram's clients join final results with spaces, and many skip an empty one. So commits gather into a
phrase, which turns final only when the next word or a pause has come: its punctuation is then in, and the
result with `speech_final` has words. Interim results show the phrase meanwhile.

A voice agent waits from a SpeechStarted until `speech_final` or an UtteranceEnd. Some clients act on
only one of the two, so a start gets both, even if the sound had no words.
"""

import hashlib
import math
import unicodedata
import uuid
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from statistics import fmean
from typing import Any

from ced import __version__
from ced.events import Commit, Done, Flushed, Partial, Segment, SpeechStart, Word
from ced.model import Model
from ced.serving.protocols.deepgram.options import Options
from ced.serving.sessions.notices import Progress
from ced.text.scripts import is_unspaced
from ced.text.transcript import spelled_words

Message = dict[str, Any]

MAX_PHRASE_SECONDS = 3.0
COMMIT_GRACE_SECONDS = 1.5  # inside a segment, a word this recent may be spoken and not yet shown
MONO = [0, 1]  # channel 0 of 1


class Results:
    def __init__(self, options: Options, model: Model, request_id: str, language: str | None = None) -> None:
        """`language` is the stream's, unless it is detected."""
        self.request_id = request_id
        self.audio_digest = hashlib.sha256()
        self._options = options
        self._created = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        self._metadata = {
            "request_id": request_id,
            "model_info": {"name": model.name, "version": __version__, "arch": "ced"},
            "model_uuid": str(uuid.uuid5(uuid.NAMESPACE_OID, model.fingerprint)),
        }
        self._punctuated = options.punctuate or options.smart_format
        self._commits: list[Commit] = []  # of the phrase
        self._partial = ""
        self._shown = ""  # the latest interim result
        self._final_until = 0.0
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
                yield from self._end_utterance(item.start)
                yield from self._start_speech(item.start)
            case Partial():
                self._partial = item.text
                yield from self._interim(item.audio_time)
            case Commit():
                yield from self._commit(item)
            case Segment():
                yield from self._segment(item)
            case Flushed():
                yield from self._end_speech(item.audio_time, from_finalize=True)
            case Progress() if not self._partial:
                yield from self._end_utterance(item.decoded - COMMIT_GRACE_SECONDS * self._speaking)
            case Done():
                yield from self._end_utterance(math.inf if self._options.vad_events else item.audio_time)
                yield self._summary(item.audio_time)

    def _start_speech(self, at: float) -> Iterator[Message]:
        if self._options.vad_events and not self._speaking:
            self._owes_speech_final = self._owes_utterance_end = True
            yield {"type": "SpeechStarted", "channel": MONO, "timestamp": at}
        self._speaking = True

    def _segment(self, segment: Segment) -> Iterator[Message]:
        if segment.reason == "length" and segment.text:
            return  # the speaker goes on, whereas a noise that goes on may never pause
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
        if commit.words and _opens_word(commit.text):
            yield from self._end_utterance(commit.words[0].start)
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
        return words[-1].end - words[0].start >= MAX_PHRASE_SECONDS or _is_punctuation(self._phrase[-1])

    def _end_utterance(self, quiet_until: float) -> Iterator[Message]:
        gap_ms = self._options.utterance_gap_ms
        quiet_seconds = quiet_until - self._last_word_end
        if gap_ms is not None and self._words_await_gap and quiet_seconds >= gap_ms / 1000:
            if self._phrase:
                yield self._final(self._last_word_end)
            yield from self._utterance_end()

    def _utterance_end(self) -> Iterator[Message]:
        self._words_await_gap = self._owes_utterance_end = False
        if self._options.utterance_gap_ms is not None:
            yield {"type": "UtteranceEnd", "channel": MONO, "last_word_end": self._last_word_end}

    def _interim(self, until: float) -> Iterator[Message]:
        transcript = self._styled(self._phrase + self._partial)
        if self._options.interim_results and transcript != self._shown:
            self._shown = transcript
            if transcript:  # LiveKit takes any text for a start of speech
                self._owes_speech_final = True
                self._owes_utterance_end |= self._options.vad_events
            yield self._result(transcript, until, is_final=False)

    def _final(self, until: float, *, speech_final: bool = False, from_finalize: bool = False) -> Message:
        until = max(until, self._final_until, *(word.end for word in spelled_words(self._commits)))
        result = self._result(self._styled(self._phrase), until, is_final=True)
        result["speech_final"] = speech_final and self._options.endpointing is not False
        result["from_finalize"] = from_finalize
        self._commits, self._shown, self._final_until = [], "", until
        return result

    def _result(self, transcript: str, until: float, *, is_final: bool) -> Message:
        return {
            "type": "Results",
            "channel_index": MONO,
            "start": self._final_until,
            "duration": round(max(0.0, until - self._final_until), 3),
            "is_final": is_final,
            "speech_final": False,
            "from_finalize": False,
            "channel": {"alternatives": [self._alternative(transcript)]},
            "metadata": self._metadata,
        }

    def _alternative(self, transcript: str) -> Message:
        words = [self._word(word) for word in spelled_words(self._commits)]
        confidence = round(fmean(word["confidence"] for word in words), 4) if words else 0.0
        record = {"transcript": transcript, "confidence": confidence, "words": words}
        # With no language yet the field is left out: LiveKit reads its first item unchecked.
        if self._options.language == "multi" and (latest := self._latest_language):
            language_at = {word.start: commit.language for commit in self._commits for word in commit.words}
            for word in words:
                word["language"] = language_at[word["start"]]
            counts = Counter(word["language"] for word in words)
            record["languages"] = [language for language, _ in counts.most_common()] or [latest]
        return record

    def _word(self, word: Word) -> Message:
        record = {
            "word": bare(word.text),
            "start": word.start,
            "end": word.end,
            "confidence": word.confidence,
        }
        return {**record, "punctuated_word": word.text} if self._punctuated else record

    def _styled(self, text: str) -> str:
        return text.strip() if self._punctuated else bare(text)

    def _summary(self, seconds: float) -> Message:
        return {
            "type": "Metadata",
            "transaction_key": "deprecated",
            "request_id": self.request_id,
            "sha256": self.audio_digest.hexdigest(),
            "created": self._created,
            "duration": seconds,
            "channels": 1,
        }


def bare(text: str) -> str:
    """Lower case, and with no punctuation but that inside a word or a number, as in "don't" and "3.5"."""
    padded = f" {text.lower()} "
    kept = (
        character
        for before, character, after in zip(padded, padded[1:], padded[2:], strict=False)
        if not _is_punctuation(character)
        or (character in "'’-.,:/" and before.isalnum() and after.isalnum())
        or (character == "-" and after.isdigit())
    )
    return " ".join("".join(kept).split())


def _opens_word(text: str) -> bool:
    return text[0].isspace() or (is_unspaced(text[0]) and not _is_punctuation(text[0]))


def _is_punctuation(character: str) -> bool:
    return unicodedata.category(character).startswith("P") and character not in "%&@#"
