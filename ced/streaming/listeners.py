"""Optional features that follow the commits and change none of their text: speakers, pauses, translation."""

from collections.abc import Sequence
from dataclasses import dataclass

from ced.decoding.heads import turn_features, wait_share, with_answer_prior
from ced.decoding.live import LiveDecoder
from ced.decoding.records import AudioContext, CommittedPiece
from ced.decoding.translation import Translator
from ced.engine.batching import Passes
from ced.events import Commit, Event, Translation, Word
from ced.speakers.labeller import Sound, SpeakerLabeller, with_speakers
from ced.streaming.steps import Chunk
from ced.streaming.writer import timed_words
from ced.text.numerals import ends_in_open_number, is_lone_digit
from ced.text.scripts import end_of, spaced_after

_GROUP_PAUSE_MS = 1200  # the pause that is allowed between the groups of a number, or spelled letters
_DIGIT_PAUSE_MS = 352  # after a lone digit, which may be an answer or the start of a slowly read number


@dataclass(frozen=True)
class Decoded:
    """What the decoder made of one chunk."""

    chunk: Chunk  # if it `ends_language`, this is cut short at the change
    decoder: LiveDecoder  # the one that decoded this chunk. A rollover gives the next chunk another
    pieces: list[CommittedPiece]
    partial: str
    language: str | None  # None until the segment has a commit
    final: bool  # the segment will get no more text
    restart_frame: int | None = None  # if the window has rolled over, the frame that has become its first
    ends_language: bool = False  # the audio after `chunk` is in another language, and starts an empty window


def with_speaker_labels(labeller: SpeakerLabeller, events: Sequence[Event], sound: Sound) -> list[Event]:
    return [labeller.label(event, sound) if isinstance(event, Commit) else event for event in events]


def judge_pause(decoder: LiveDecoder, context: AudioContext) -> Passes[tuple[int, float]]:
    """Judges a pause that has just begun, for the settings `turns` and `numerals`.

    Returns how many milliseconds the pause must last to close the segment, and the probability that it ends
    the speaker's turn.
    """
    settings, recogniser = decoder.settings, decoder.recogniser
    pieces, language = decoder.segment_text()
    in_number = ends_in_open_number(pieces, language)
    pause_ms, probability = settings.endpoint_ms, 0.0
    if settings.turns and (word := decoder.last_word):
        features = yield from turn_features(recogniser.tokenizer, word, context)
        probability = recogniser.turn_policy.ending(features)
        if not in_number:
            probability = with_answer_prior(probability, word, context)
        pause_ms = round(wait_share(probability, settings.turn_threshold) * settings.turn_wait_ms)
    if in_number:
        pause_ms = max(pause_ms, _GROUP_PAUSE_MS)
    elif settings.turns and is_lone_digit(pieces, language):
        pause_ms = max(pause_ms, _DIGIT_PAUSE_MS)
    return min(pause_ms, settings.turn_wait_ms) if settings.turns else pause_ms, probability


class TranslationWriter:
    """Keeps a `Translator` in step with the transcript's window, and turns its pieces into events."""

    def __init__(self, translator: Translator, speakers: SpeakerLabeller | None) -> None:
        self._translator, self._speakers = translator, speakers
        self._tail = ""  # the last characters of the translation, for spacing what follows
        self._last_word_end = 0.0
        self._opens_segment = True

    def follow(self, decoded: Decoded, events: Sequence[Event]) -> Passes[list[Event]]:
        """Returns the translation's events for a chunk. `events` are the transcript's for the same chunk."""
        chunk, language, translator = decoded.chunk, decoded.language, self._translator
        if chunk.starts_window:
            translator.start_afresh(0)
        written: list[Event] = []
        if language and language != "en":
            pieces = yield from self._translate(decoded, language)
            words = timed_words(pieces, chunk.seconds, self._last_word_end)
            words = with_speakers(words, self._speakers.changes) if self._speakers else words
            written = self._write("".join(piece.text for piece in pieces), words, chunk)
        else:  # English is copied from the commits, and the translator must skip that audio
            for commit in (event for event in events if isinstance(event, Commit)):
                written += self._write(commit.text, commit.words, chunk)
            if decoded.final:
                translator.start_afresh(chunk.context.frames)
            elif language and decoded.restart_frame is not None:
                translator.start_afresh(chunk.context.first_frame)
        if decoded.restart_frame is not None:
            translator.roll_over(decoded.restart_frame)
        elif decoded.ends_language:
            translator.start_afresh(0)
        self._opens_segment |= decoded.final
        return written

    def _translate(self, decoded: Decoded, language: str) -> Passes[list[CommittedPiece]]:
        context = decoded.chunk.context
        if decoded.final:
            return self._translator.finish(context, language)
        if decoded.restart_frame is not None:
            return self._translator.commit_before(context, language, decoded.restart_frame)
        return self._translator.step(context, language)

    def _write(self, text: str, words: tuple[Word, ...], chunk: Chunk) -> list[Event]:
        if not (text := spaced_after(self._tail, text) if self._opens_segment else text):
            return []
        self._tail, self._opens_segment = end_of(self._tail + text), False
        self._last_word_end = words[-1].end if words else self._last_word_end
        return [Translation(text, chunk.audio_time, words)]
