"""One segment's text as it grows: decode on, ask the policy, commit whole words."""

from dataclasses import dataclass, field, replace

import numpy as np

from ced.audio.units import FRAMES_PER_SECOND
from ced.decoding.greedy import MAX_TOKENS_PER_SECOND, Context, Hypothesis, decode_on
from ced.decoding.language import CERTAIN_VOICE, Impression, LanguageTracker
from ced.decoding.recogniser import Passes, Recogniser
from ced.decoding.records import Candidate, Heard
from ced.decoding.timing import token_spans
from ced.engine.cache import Cache
from ced.engine.eager import TokenRequest
from ced.text.scripts import continues_word, is_spoken_symbol
from ced.text.words import Piece, split_pieces

_RECOMPUTED_TOKENS = 4  # their cache entries were made with less audio than there is now
_PAUSE_FRAMES = 15
_ECHO_FRAMES = 12
_ECHO_PATIENCE_FRAMES = 50
_CARRY_FRAMES = (60, 220)  # how far behind the edge a segment that is cut may start again
_LONGEST_STEP_FRAMES = 150  # a chunk and its look-ahead at their largest, and a segment's lead-out
_MIN_CUT_FRAMES = 250  # beyond the carry, so that each cut gains ground
_MUTE_FRAMES = 45  # of speech that must give some text


@dataclass(frozen=True)
class Settled:
    """A committed piece of text. `confidence` is None for punctuation."""

    text: str
    tokens: list[int]
    first_frame: int
    last_frame: int
    confidence: float | None


def safe_frames(recogniser: Recogniser, prompt: list[int], tokens: int = 0, frames: int = 0) -> int:
    """How long a segment with `tokens` in its first `frames` can grow and surely fit the decoder."""
    tokenizer = recogniser.tokenizer
    room = recogniser.network.dimensions.decoder.positions - len(
        tokenizer.prefix(tokenizer.languages[0], prompt)
    )
    full_at = frames + (room - tokens) * FRAMES_PER_SECOND // MAX_TOKENS_PER_SECOND
    return max(full_at - _LONGEST_STEP_FRAMES, _MIN_CUT_FRAMES)


@dataclass
class SegmentDecoder:
    recogniser: Recogniser
    text: Cache
    audio: Cache
    tracker: LanguageTracker
    prompt: list[int]
    risk: float
    language: str | None = None  # fixed from the first commit on
    settled: list[Settled] = field(default_factory=list)
    partial: str = ""
    _draft: list[int] = field(default_factory=list)
    _earlier: list[Candidate] = field(default_factory=list)
    _text_is_cached: bool = False
    _is_prompted: bool = True
    _read_frames: int = 0

    @property
    def safe_frames(self) -> int:
        tokens = sum(len(piece.tokens) for piece in self.settled) + len(self._draft)
        frames = max(self._read_frames, self.settled[-1].last_frame if self.settled else 0)
        return safe_frames(self.recogniser, self.prompt, tokens, frames)

    def step(self, heard: Heard, *, final: bool, cutting: bool = False) -> Passes[list[Settled]]:
        """What this step commits. A `final` one commits all, and a `cutting` one ends on punctuation."""
        language, impression, sure = self.language, None, True
        if language is None:
            start = [self.recogniser.tokenizer.start_of_transcript]
            result = yield TokenRequest(self.text, self.audio, heard.frames, start, 0)
            impression = Impression.read(result.logits[0], self.recogniser.tokenizer)
            language, sure = self.tracker.judge(impression, heard.voiced_between(0), final)
            self._text_is_cached = False

        hypothesis = yield from self._read(language, impression, heard, final)
        if not _is_speech(hypothesis, impression, heard):
            self.partial, self._draft, self._earlier = "", hypothesis.draft(0), []
            return []

        pieces = self._pieces(hypothesis)
        spans = self._spans(hypothesis)
        words = [piece for piece in pieces if piece.is_word]
        candidates = self._candidates(words, hypothesis, spans)
        if cutting and candidates and candidates[0].first_frame < heard.frames - _CARRY_FRAMES[1]:
            final = sure = True  # the next segment will not reach back that far
        offered = candidates if final else self._before_echo(candidates, heard)
        confidences = self.recogniser.policy.settle(offered, heard, self.risk, final) if sure else []
        while confidences and not final and _is_unfinished(words[len(confidences) - 1], pieces, heard):
            confidences.pop()

        # Punctuation waits for the word after it, since Whisper ends any cut-off audio with a full stop.
        stop = words[len(confidences) - 1].stop if confidences else 0
        if (final or cutting) and (confidences or self.settled):
            if len(words) > len(confidences):
                stop = words[len(confidences)].start
            elif final or not heard.voiced_between(heard.frames - _PAUSE_FRAMES):
                stop = len(hypothesis.guesses)
        scores = iter(confidences)
        fresh = [
            Settled(
                piece.text,
                hypothesis.tokens[piece.start : piece.stop],
                int(spans[piece.start, 0]),
                int(spans[piece.stop - 1, 1]),
                next(scores) if piece.is_word else None,
            )
            for piece in pieces
            if piece.stop <= stop
        ]
        if fresh and impression:
            self.language = language
            self.tracker.confirm(language, impression)
        self.settled += fresh
        self.partial = "".join(piece.text for piece in pieces if piece.stop > stop)
        self._draft, self._earlier = hypothesis.draft(stop), candidates[len(confidences) :]
        return fresh

    def _read(
        self, language: str, impression: Impression | None, heard: Heard, final: bool
    ) -> Passes[Hypothesis]:
        """Decode on. A prompt can make text of a noise and nothing of speech, so first words must earn it."""

        def has_words(hypothesis: Hypothesis) -> bool:
            is_worded = any(piece.is_word for piece in self._pieces(hypothesis))
            return is_worded and _is_speech(hypothesis, impression, heard)

        def read(*, prompted: bool) -> Passes[Hypothesis]:
            self._text_is_cached &= prompted == self._is_prompted
            self._is_prompted = prompted
            hypothesis = yield from decode_on(self.recogniser, self._context(language), heard, final)
            self._text_is_cached, self._read_frames = True, heard.frames
            return hypothesis

        if self.settled or not self.prompt:
            return (yield from read(prompted=self._is_prompted))
        if heard.voice_certainty >= CERTAIN_VOICE:
            hypothesis = yield from read(prompted=True)
            if has_words(hypothesis) or not (final or heard.voiced_between(0) >= _MUTE_FRAMES):
                return hypothesis
        return (yield from read(prompted=False))

    def carry_over(self, frames: int) -> tuple[int, list[Settled]]:
        """Where the next segment starts after a cut, and the committed text that it hears again.

        Starting a few words back, with those words given, keeps an inexact boundary from losing or
        doubling a word. Of the boundaries in reach, the widest gap is the safest.
        """
        nearest, furthest = (frames - distance for distance in _CARRY_FRAMES)
        words = [index for index, piece in enumerate(self.settled) if piece.confidence is not None]
        gaps: dict[int, int] = {}
        for before, index in zip([None, *words], words, strict=False):
            start = self.settled[index].first_frame
            if start >= furthest and (start <= nearest or not gaps):
                gaps[index] = max(start - (0 if before is None else self.settled[before].last_frame), 0)
        if not gaps:
            if self.settled:
                return max(furthest, self.settled[-1].last_frame + 1), []
            pending = self._earlier[0].first_frame - _PAUSE_FRAMES if self._earlier else nearest
            return min(max(furthest, pending), nearest), []
        first = max(gaps, key=gaps.__getitem__)
        restart = max(self.settled[first].first_frame - min(gaps[first] // 2 + 2, _PAUSE_FRAMES), 1)
        carried = self.settled[first:]
        return restart, [
            replace(piece, first_frame=piece.first_frame - restart, last_frame=piece.last_frame - restart)
            for piece in carried
        ]

    def _before_echo(self, words: list[Candidate], heard: Heard) -> list[Candidate]:
        """The decoder is sure of a repeat before it is said, so one must wait for audio of its own."""
        last = next((piece for piece in reversed(self.settled) if piece.confidence is not None), None)
        text, end = (last.text.strip().lower(), last.last_frame) if last else ("", 0)
        for index, word in enumerate(words):
            age = heard.frames - word.last_frame
            if (
                word.text == text
                and age < _ECHO_PATIENCE_FRAMES
                and min(word.last_frame - end, age) < _ECHO_FRAMES
            ):
                return words[:index]
            text, end = word.text, word.last_frame
        return words

    def _context(self, language: str) -> Context:
        prefix = self.recogniser.tokenizer.prefix(language, self.prompt if self._is_prompted else [])
        history = [(token, piece.last_frame) for piece in self.settled for token in piece.tokens]
        sequence = prefix + [token for token, _ in history]
        position = max(len(sequence) - _RECOMPUTED_TOKENS, 0) if self._text_is_cached else 0
        return Context(self.text, self.audio, sequence, position, history, self._draft)

    def _pieces(self, hypothesis: Hypothesis) -> list[Piece]:
        pieces = split_pieces(self.recogniser.tokenizer, hypothesis.tokens)
        # A committed word cannot grow. The decoder still reads the rest of it, or it would lose its place.
        written = next((piece.text for piece in reversed(self.settled) if piece.text), "")
        if pieces and continues_word(written, pieces[0].text):
            pieces[0] = replace(pieces[0], text="")
        return pieces

    def _spans(self, hypothesis: Hypothesis) -> np.ndarray:
        attention = np.stack([guess.attention for guess in (*hypothesis.guesses, hypothesis.ending)])
        floor = min(max(self.settled[-1].last_frame - 4, 0) if self.settled else 0, attention.shape[1] - 1)
        return token_spans(attention[:, floor:]) + floor

    def _candidates(self, words: list[Piece], hypothesis: Hypothesis, spans: np.ndarray) -> list[Candidate]:
        rows = [*hypothesis.guesses, hypothesis.ending]
        words_before = sum(piece.confidence is not None for piece in self.settled)
        candidates = []
        for index, word in enumerate(words):
            text = word.text.strip().lower()
            earlier = self._earlier[index] if index < len(self._earlier) else None
            if earlier and earlier.text != text:
                earlier = None
            candidate = Candidate(
                text=text,
                guesses=rows[word.start : word.stop],
                follower=rows[word.stop],
                first_frame=int(spans[word.start, 0]),
                last_frame=int(spans[word.stop - 1, 1]),
                words_before=words_before + index,
                words_after=len(words) - index - 1,
                steps_unchanged=earlier.steps_unchanged + 1 if earlier else 0,
                earlier_probability=earlier.probability if earlier else 0.0,
            )
            candidates.append(candidate)
        return candidates


def _is_speech(hypothesis: Hypothesis, impression: Impression | None, heard: Heard) -> bool:
    return not impression or impression.is_speech([*hypothesis.guesses, hypothesis.ending], heard)


def _is_unfinished(word: Piece, pieces: list[Piece], heard: Heard) -> bool:
    """A number may yet become "8%" or "8.5", and a sign is committed only with the word that follows it."""
    later = [piece for piece in pieces if piece.start >= word.stop]
    if later and is_spoken_symbol(later[0].text[:1]):
        return True
    is_last = not any(piece.is_word for piece in later)
    return is_last and word.text[-1].isdigit() and heard.voiced_between(heard.frames - _PAUSE_FRAMES) > 0
