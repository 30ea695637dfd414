"""One 30 s window: a single encoder pass, its language, and decoding that falls back to sampling."""

import zlib
from dataclasses import dataclass

import numpy as np

from ced.audio.mel import window_mel
from ced.audio.units import WINDOW_FRAMES, Samples
from ced.decoding.keyterms.trie import KeyTerms
from ced.decoding.language import StartTokenProbs, start_logits
from ced.decoding.offline.search import Attempt, Search
from ced.engine.batching import run_all
from ced.engine.protocol import ChunkRequest, Engine
from ced.text.tokenizer import Tokenizer

# The thresholds of Whisper's paper (Radford et al., 2022, section 4.5).
_FALLBACK_TEMPERATURES = (0.2, 0.4, 0.6, 0.8, 1.0)
_MAX_COMPRESSION_RATIO = 2.4
_MIN_MEAN_LOG_PROB = -1.0
_NO_SPEECH_PROBABILITY = 0.6
_DRAWS = 5
_SEED = 0


@dataclass(frozen=True)
class Reading:
    attempt: Attempt
    temperature: float  # the highest that was tried


class Window:
    def __init__(self, engine: Engine, tokenizer: Tokenizer, samples: Samples) -> None:
        self._engine, self._tokenizer = engine, tokenizer
        mel = window_mel(samples, engine.dimensions.mels)
        [states] = engine.encode([ChunkRequest(None, mel, 0, WINDOW_FRAMES, WINDOW_FRAMES)])
        self._audio = engine.audio_cache(WINDOW_FRAMES)
        engine.commit(states, self._audio, 0)

    def detect_language(self, among: str | None = None) -> tuple[str, float]:
        """The likeliest language and its probability."""
        job = start_logits(self._tokenizer, self._engine.text_cache(1), self._audio, WINDOW_FRAMES)
        start = StartTokenProbs.from_logits(run_all(self._engine.decode, [job])[0], self._tokenizer).among(
            among
        )
        return start.language, start.languages[start.language]

    def read(
        self,
        language: str,
        previous: list[int],
        beam_size: int,
        terms: KeyTerms | None = None,
        translate: bool = False,
    ) -> Reading | None:
        """The first attempt that is neither a loop nor unlikely, or else the best. None without speech."""
        prefix = self._tokenizer.prefix(language, previous, timestamps=True, translate=translate)
        search = Search(self._engine, self._tokenizer, self._audio, prefix, terms)
        random = np.random.default_rng(_SEED)
        failed = []
        for temperature in (0.0, *_FALLBACK_TEMPERATURES):
            attempt = search.sample(temperature, _DRAWS, random) if temperature else search.beam(beam_size)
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
    """A transcript and its translation share a window's encoding while they keep in step."""

    def __init__(self, engine: Engine, tokenizer: Tokenizer) -> None:
        self.engine, self.tokenizer = engine, tokenizer
        self._latest: dict[int, Window] = {}

    def at(self, first_frame: int, samples: Samples) -> Window:
        if first_frame not in self._latest:
            self._latest.clear()
            self._latest[first_frame] = Window(self.engine, self.tokenizer, samples)
        return self._latest[first_frame]
