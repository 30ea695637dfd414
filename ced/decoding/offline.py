"""The baseline: stock Whisper's long-form decoding, one 30 s window after another.

A window's transcript is a run of phrases, each `<start> text <end>`. A last `<start>` with nothing behind it
says that a phrase begins there and runs past the window. The next window then starts after the last whole
phrase. If a window's text is a loop or is unlikely, it is decoded again by sampling, at rising temperatures.
"""

import math
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from ced.audio.mel import window_mel
from ced.audio.units import (
    FRAME_SAMPLES,
    FRAMES_PER_SECOND,
    SAMPLE_RATE,
    WINDOW_FRAMES,
    WINDOW_SAMPLES,
    Samples,
)
from ced.decoding.alignment import token_spans
from ced.decoding.commit import Wording
from ced.decoding.greedy import (
    SINK_FRAMES,
    Filter,
    Logits,
    NoSymbols,
    Prefix,
    Row,
    Rules,
    distribution,
    greedy,
)
from ced.decoding.keyterms import KeyTerms, greedy_with_terms, key_terms
from ced.decoding.language import StartTokenProbs, start_token_probs
from ced.decoding.records import AudioContext
from ced.engine.batching import run_all
from ced.engine.protocol import Cache, ChunkRequest, Engine, TokenRequest, TokenResult
from ced.events import Word
from ced.settings import StreamSettings
from ced.text.tokenizer import Tokenizer, prompt_tokens
from ced.text.words import Piece, split_pieces

_ATTENTION_LAG_FRAMES = 5  # attention reaches a word about 100 ms after it begins

# The thresholds of Whisper's paper (Radford et al., 2022, section 4.5).
_FALLBACK_TEMPERATURES = (0.2, 0.4, 0.6, 0.8, 1.0)
_MAX_COMPRESSION_RATIO = 2.4
_MIN_MEAN_LOG_PROB = -1.0
_NO_SPEECH_PROBABILITY = 0.6
_BEST_OF = 5
_SEED = 0

_SURE_LANGUAGE_PROBABILITY = 0.5  # a language this likely is kept for the rest of the recording
_MAX_TRUSTED_TEMPERATURE = 0.5  # text sampled above this may be a hallucination, and is not used as a prompt
_MIN_PROMPTED_SHARE = 0.8  # the user's prompt is dropped if it shortens a window's text to under this share
_MIN_TAIL_SAMPLES = SAMPLE_RATE // 5  # a shorter last window holds no word, and Whisper would invent one


@dataclass(frozen=True)
class TimestampPairs:
    """A filter that makes timestamps rise, and stand at both ends of each phrase."""

    tokenizer: Tokenizer
    latest_first_frame: int = FRAMES_PER_SECOND  # without this limit, Whisper may skip the opening words

    def __call__(self, logits: Logits, row: Row) -> None:
        zero, end_of_text = self.tokenizer.first_timestamp, self.tokenizer.end_of_text
        logits[end_of_text + 1 : zero] = -np.inf
        timestamps = [token for token in row.tokens if token >= zero]
        if not row.tokens:
            logits[:zero] = logits[zero + self.latest_first_frame + 1 :] = -np.inf
        elif row.tokens[-1] < zero:  # inside a phrase, which must last at least a frame
            logits[zero : timestamps[-1] + 1] = -np.inf
        elif len(timestamps) % 2:  # a phrase has just opened
            logits[zero:] = -np.inf
        else:  # a phrase has just closed
            logits[:end_of_text] = logits[zero : timestamps[-1]] = -np.inf


@dataclass(frozen=True)
class TimestampsAsOne:
    """A timestamp's probability is spread over neighbouring frames, so they compete with text as one."""

    first_timestamp: int

    def __call__(self, logits: Logits, row: Row) -> None:
        text, timestamps = np.split(logits, [self.first_timestamp])
        if np.logaddexp.reduce(timestamps, dtype=np.float64) > text.max():
            text[:] = -np.inf


@dataclass(frozen=True)
class Sample:
    """A guard that adds Gumbel noise, so that the best token is a sample at this temperature."""

    temperature: float
    random: np.random.Generator

    def __call__(self, logits: Logits, row: Row) -> None:
        logits += self.temperature * self.random.gumbel(size=len(logits))


_WHOLE_WINDOW = AudioContext.whole(WINDOW_FRAMES)


@dataclass(frozen=True)
class Attempt:
    """One decoding of a window: its tokens, with any end-of-text, and the score and attention of each."""

    tokens: tuple[int, ...] = ()
    log_probs: tuple[float, ...] = ()
    attention: tuple[NDArray[np.float32], ...] = ()  # each [frames]

    @property
    def mean_log_prob(self) -> float:
        return sum(self.log_probs) / len(self.log_probs)

    def extended(self, token: int, probability: float, attention: NDArray[np.float32]) -> "Attempt":
        return Attempt(
            (*self.tokens, token), (*self.log_probs, math.log(probability)), (*self.attention, attention)
        )


def offline_rules(tokenizer: Tokenizer) -> Rules:
    timestamps: list[Filter] = [TimestampPairs(tokenizer), TimestampsAsOne(tokenizer.first_timestamp)]
    return Rules(tokenizer, [NoSymbols(tokenizer), *timestamps], contender_range=np.inf)


class Search:
    """Decodes one window. The start tokens are run once, and each attempt copies their cache."""

    def __init__(
        self,
        engine: Engine,
        tokenizer: Tokenizer,
        audio: Cache,
        start_tokens: list[int],
        terms: KeyTerms | None = None,
    ) -> None:
        self._engine, self._audio, self._start, self._terms = engine, audio, start_tokens, terms
        self._rules, self._end = offline_rules(tokenizer), tokenizer.end_of_text
        positions = engine.dimensions.decoder.positions
        self._max_tokens = min(positions // 2, positions - len(start_tokens))
        self._text = engine.text_cache(len(start_tokens))
        rows = len(start_tokens) - start_tokens.index(tokenizer.start_of_transcript)
        [result] = engine.decode([TokenRequest(self._text, audio, WINDOW_FRAMES, start_tokens, 0, rows)])
        self.no_speech_probability = StartTokenProbs.from_logits(result.logits[0], tokenizer).no_speech

    def sample(self, temperature: float, count: int, random: np.random.Generator) -> Attempt:
        """The likeliest of `count` independent samples."""
        return self._best_of(replace(self._rules, guards=[Sample(temperature, random)]), count)

    def beam(self, size: int) -> Attempt:
        if size == 1:
            return self._best_of(self._rules, 1)
        finished: list[Attempt] = []
        going_on = [(Attempt(), self._copy(self._text, len(self._start)))]
        while going_on and len(finished) < size:
            branches, going_on = self._extend(going_on, size), []
            for attempt, text in branches:
                if attempt.tokens[-1] == self._end or len(attempt.tokens) == self._max_tokens:
                    finished.append(attempt)
                    continue
                if any(text is taken for _, taken in going_on):  # only a fork needs a copy
                    text = self._copy(text, len(self._start) + len(attempt.tokens) - 1)
                going_on.append((attempt, text))
        return max(finished[:size], key=lambda attempt: attempt.mean_log_prob)

    def _best_of(self, rules: Rules, count: int) -> Attempt:
        cached = len(self._start) - 1
        prefixes = [
            Prefix(self._copy(self._text, cached), self._audio, self._start, cached=cached)
            for _ in range(count)
        ]
        search = partial(greedy_with_terms, self._terms) if self._terms else greedy
        jobs = [search(rules, prefix, _WHOLE_WINDOW, self._max_tokens - 1) for prefix in prefixes]
        attempts = [Attempt()] * count
        for index, found in enumerate(run_all(self._engine.decode, jobs)):
            for row in found.rows:
                attempts[index] = attempts[index].extended(row.token, row.probability, row.attention)
        return max(attempts, key=lambda attempt: attempt.mean_log_prob)

    def _extend(self, branches: Sequence[tuple[Attempt, Cache]], size: int) -> list[tuple[Attempt, Cache]]:
        """Adds a token to each branch. Returns the best results, in order, until `size` of them go on."""
        requests = []
        for attempt, text in branches:
            *read, last = *self._start, *attempt.tokens
            requests.append(TokenRequest(text, self._audio, WINDOW_FRAMES, [last], len(read)))
        results = self._engine.decode(requests)
        longer = [
            (each, text)
            for (attempt, text), result in zip(branches, results, strict=True)
            for each in self._likeliest(attempt, result, size + 1)
        ]
        longer.sort(key=lambda branch: -sum(branch[0].log_probs))
        going_on = np.cumsum([attempt.tokens[-1] != self._end for attempt, _ in longer])
        return longer[: going_on.searchsorted(size) + 1]

    def _likeliest(self, attempt: Attempt, result: TokenResult, count: int) -> list[Attempt]:
        row = Row(attempt.tokens, (), 0, _WHOLE_WINDOW, result.unscored_logit(0))
        tokens, chances = distribution(self._rules, result.logits[0], row)
        best = np.argpartition(-chances, min(count, len(tokens) - 1))[:count]
        return [attempt.extended(int(tokens[at]), float(chances[at]), result.attention[0]) for at in best]

    def _copy(self, text: Cache, positions: int) -> Cache:
        copy = self._engine.text_cache(len(self._start) + self._max_tokens)
        self._engine.copy_text(text, copy, positions)
        return copy


@dataclass(frozen=True)
class Phrase:
    """The text between two timestamps. It has at least one word. Times count from the audio's start."""

    text: str
    words: tuple[Word, ...]
    language: str
    window_end: int


def settled_part(tokenizer: Tokenizer, tokens: Sequence[int], frames: int) -> tuple[int, int]:
    """Returns how many tokens and frames are in whole phrases. The next window has the other frames."""
    ended = tokens[-1] == tokenizer.end_of_text
    length = len(tokens) - ended
    closings = [index for index, token in enumerate(tokens) if token >= tokenizer.first_timestamp][1::2]
    if not closings or (ended and closings[-1] == length - 1):
        return length, frames
    return closings[-1] + 1, min(tokens[closings[-1]] - tokenizer.first_timestamp, frames)


def timed_phrases(
    tokenizer: Tokenizer, attempt: Attempt, length: int, frames: range, wording: Wording
) -> Iterator[tuple[str, tuple[Word, ...]]]:
    """The text and words of each phrase in the first `length` tokens, which were spoken within `frames`."""
    tokens = attempt.tokens[:length]
    rows = [row for row, token in enumerate(tokens) if token < tokenizer.end_of_text]
    if not rows:
        return
    attention = np.stack([attempt.attention[row][: len(frames)] for row in rows])
    attention[:, :SINK_FRAMES] = 0
    spans = np.zeros((length, 2), np.int64)
    spans[rows] = _with_onsets(token_spans(attention)) + frames.start
    for is_text, group in groupby(range(length), lambda row: tokens[row] < tokenizer.end_of_text):
        run = list(group)
        own = slice(run[0], run[-1] + 1)
        pieces, _ = wording.rewrite(split_pieces(tokenizer, tokens[own]) if is_text else [])
        if words := _words(pieces, spans[own], attempt.log_probs[own]):
            yield "".join(piece.text for piece in pieces).rstrip(), words


def _with_onsets(spans: NDArray[np.int64]) -> NDArray[np.int64]:
    starts = np.maximum(spans[:, 0] - _ATTENTION_LAG_FRAMES, [0, *spans[:-1, 1]])
    return np.stack([starts, spans[:, 1]], axis=1)


def _words(pieces: list[Piece], spans: NDArray[np.int64], log_probs: Sequence[float]) -> tuple[Word, ...]:
    words: list[Word] = []
    for before, piece in zip([None, *pieces], pieces, strict=False):
        if piece.is_word:
            start, stop = (spans[[piece.start, piece.stop - 1], [0, 1]] / FRAMES_PER_SECOND).tolist()
            confidence = round(math.exp(sum(log_probs[piece.start : piece.stop])), 3)
            words.append(Word(piece.text.strip(), start, stop, confidence))
        elif before and before.is_word and not piece.text[:1].isspace():
            words[-1] = replace(words[-1], text=words[-1].text + piece.text.rstrip())
    return tuple(words)


@dataclass(frozen=True)
class Reading:
    attempt: Attempt
    temperature: float  # the highest that was tried


class Window:
    """30 s of audio, encoded with no mask."""

    def __init__(self, engine: Engine, tokenizer: Tokenizer, samples: Samples) -> None:
        self._engine, self._tokenizer = engine, tokenizer
        mel = window_mel(samples, engine.dimensions.mels)
        [states] = engine.encode([ChunkRequest(None, mel, 0, WINDOW_FRAMES, WINDOW_FRAMES)])
        self._audio = engine.audio_cache(WINDOW_FRAMES)
        engine.commit(states, self._audio, 0)

    def detect_language(self, among: str | None = None) -> tuple[str, float]:
        """The likeliest language and its probability."""
        job = start_token_probs(self._tokenizer, self._engine.text_cache(1), self._audio, WINDOW_FRAMES)
        start = run_all(self._engine.decode, [job])[0].among(among)
        return start.language, start.languages[start.language]

    def read(
        self,
        language: str,
        previous: list[int],
        beam_size: int,
        terms: KeyTerms | None = None,
        translate: bool = False,
    ) -> Reading | None:
        """Returns the first attempt that is neither a loop nor unlikely, or else the best of them all.

        Returns None if the window has no speech. `previous` is the prompt.
        """
        prefix = self._tokenizer.prefix(language, previous, timestamps=True, translate=translate)
        search = Search(self._engine, self._tokenizer, self._audio, prefix, terms)
        random = np.random.default_rng(_SEED)
        failed = []
        for temperature in (0.0, *_FALLBACK_TEMPERATURES):
            attempt = search.sample(temperature, _BEST_OF, random) if temperature else search.beam(beam_size)
            unlikely = attempt.mean_log_prob < _MIN_MEAN_LOG_PROB
            if unlikely and search.no_speech_probability > _NO_SPEECH_PROBABILITY:
                return None
            if not unlikely and not self._loops(attempt):
                return Reading(attempt, temperature)
            failed.append(attempt)
        best = max(failed, key=lambda attempt: (not self._loops(attempt), attempt.mean_log_prob))
        return Reading(best, _FALLBACK_TEMPERATURES[-1])

    def _loops(self, attempt: Attempt) -> bool:
        text = self._tokenizer.decode(attempt.tokens).strip().encode()
        return len(text) > _MAX_COMPRESSION_RATIO * len(zlib.compress(text))


class Windows:
    """Keeps the latest `Window`, so that a transcript and its translation need not both encode it."""

    def __init__(self, engine: Engine, tokenizer: Tokenizer) -> None:
        self.engine, self.tokenizer = engine, tokenizer
        self._latest: dict[int, Window] = {}

    def at(self, first_frame: int, samples: Samples) -> Window:
        if first_frame not in self._latest:
            self._latest.clear()
            self._latest[first_frame] = Window(self.engine, self.tokenizer, samples)
        return self._latest[first_frame]


class LongForm:
    """Transcribes a recording of any length. It holds only one window of audio and one prompt of text."""

    def __init__(
        self, windows: Windows, settings: StreamSettings, beam_size: int, translate: bool = False
    ) -> None:
        self._windows, self._tokenizer, self._settings = windows, windows.tokenizer, settings
        self._language, self._beam_size, self._translate = settings.fixed_language, beam_size, translate
        self._terms = key_terms(self._tokenizer, settings.keyterms)
        self._context_tokens = windows.engine.dimensions.decoder.positions // 2 - 1
        self._prompt = prompt_tokens(self._tokenizer, settings.prompt)[-self._context_tokens :]
        self._earlier: list[int] = []  # the latest text, which follows the user's prompt
        self._samples = np.zeros(0, np.float32)
        self._first_frame = 0  # where `_samples` start in the recording

    def feed(self, samples: Samples) -> Iterator[Phrase]:
        """Takes more audio at 16 kHz, and transcribes each window that is full."""
        self._samples = np.concatenate([self._samples, samples])
        while len(self._samples) >= WINDOW_SAMPLES:
            yield from self._next_window()

    def finish(self) -> Iterator[Phrase]:
        while len(self._samples) >= (_MIN_TAIL_SAMPLES if self._first_frame else FRAME_SAMPLES):
            yield from self._next_window()

    def _next_window(self) -> list[Phrase]:
        samples = self._samples[:WINDOW_SAMPLES]
        frames = len(samples) // FRAME_SAMPLES
        phrases, settled_frames = self._transcribe(samples, frames) if samples.any() else ([], frames)
        self._samples = self._samples[settled_frames * FRAME_SAMPLES :]
        self._first_frame += settled_frames
        return phrases

    def _read(self, window: Window, language: str) -> Reading | None:
        """Decodes with and without the user's prompt, since Whisper may skip speech that is like it."""

        def letters(reading: Reading | None) -> int:
            return sum(map(str.isalnum, self._tokenizer.decode(reading.attempt.tokens))) if reading else 0

        def read(previous: list[int]) -> Reading | None:
            return window.read(language, previous, self._beam_size, self._terms, self._translate)

        plain = read(self._earlier)
        if not self._prompt:
            return plain
        prompted = read(self._prompt + self._earlier)
        return prompted if letters(prompted) >= _MIN_PROMPTED_SHARE * letters(plain) else plain

    def _transcribe(self, samples: Samples, frames: int) -> tuple[list[Phrase], int]:
        """Returns a window's whole phrases, and how many frames later the next window starts."""
        window, settings = self._windows.at(self._first_frame, samples), self._settings
        language, probability = self._language, 1.0
        if not language:
            language, probability = window.detect_language(settings.language)
        reading = self._read(window, language)
        if reading is None:
            return [], frames
        tokens = reading.attempt.tokens
        length, settled_frames = settled_part(self._tokenizer, tokens, frames)
        settled = range(self._first_frame, self._first_frame + settled_frames)
        wording = Wording.of(self._terms, settings.numerals, language, settings.script)
        phrases = [
            Phrase(text, words, language, self._first_frame + frames)
            for text, words in timed_phrases(self._tokenizer, reading.attempt, length, settled, wording)
        ]
        # Music or noise at the start must not decide the language of what follows.
        if phrases and probability >= _SURE_LANGUAGE_PROBABILITY:
            self._language = language
        if reading.temperature > _MAX_TRUSTED_TEMPERATURE or not self._language:
            self._earlier = []
        elif phrases:
            earlier = [*self._earlier, *tokens[:length]]
            self._earlier = earlier[max(0, len(earlier) + len(self._prompt) - self._context_tokens) :]
        return phrases, settled_frames
