"""One 30 s window: a single encoder pass, its language, and decoding that falls back to sampling."""

import zlib
from dataclasses import dataclass

import torch

from ced.audio.mel import window_mel
from ced.audio.units import WINDOW_FRAMES, Samples
from ced.decoding.offline.search import Hypothesis, Search
from ced.engine.cache import Cache
from ced.engine.eager import AlignmentHeads, TokenRequest, decode_tokens, encode_window
from ced.text.tokenizer import Tokenizer
from ced.whisper.network import Network

# The thresholds of Whisper's paper (Radford et al., 2022, section 4.5).
_FALLBACK_TEMPERATURES = (0.2, 0.4, 0.6, 0.8, 1.0)
_MAX_COMPRESSION_RATIO = 2.4
_MIN_MEAN_LOG_PROB = -1.0
_NO_SPEECH_PROBABILITY = 0.6
_DRAWS = 5
_SEED = 0


@dataclass(frozen=True)
class Reading:
    hypothesis: Hypothesis
    temperature: float  # the highest that was tried


class Window:
    def __init__(
        self, network: Network, tokenizer: Tokenizer, heads: AlignmentHeads, samples: Samples
    ) -> None:
        self._network, self._tokenizer, self._heads = network, tokenizer, heads
        states = encode_window(network, torch.from_numpy(window_mel(samples, network.dimensions.mels)))
        self._audio = Cache(network.dimensions.decoder, WINDOW_FRAMES, states)
        self._audio.write(slice(None), 0, network.decoder.project_audio(states))

    def detect_language(self) -> tuple[str, float]:
        """The likeliest language and its probability."""
        tokenizer = self._tokenizer
        if not tokenizer.language_tokens:
            return tokenizer.languages[0], 1.0
        text = Cache(self._network.dimensions.decoder, 1, self._network.decoder.positions)
        request = TokenRequest(text, self._audio, WINDOW_FRAMES, [tokenizer.start_of_transcript], 0)
        [result] = decode_tokens(self._network, [request])
        probability, index = result.logits[0, list(tokenizer.language_tokens.values())].softmax(0).max(0)
        return list(tokenizer.language_tokens)[int(index)], float(probability)

    def read(self, language: str, previous: list[int], beam_size: int) -> Reading | None:
        """The first attempt that is neither a loop nor unlikely, or else the best. None without speech."""
        prefix = self._tokenizer.prefix(language, previous, timestamps=True)
        search = Search(self._network, self._tokenizer, self._heads, self._audio, prefix)
        generator = torch.Generator().manual_seed(_SEED)
        failed = []
        for temperature in (0.0, *_FALLBACK_TEMPERATURES):
            attempt = search.sample(temperature, _DRAWS, generator) if temperature else search.beam(beam_size)
            unlikely = attempt.mean_log_prob < _MIN_MEAN_LOG_PROB
            if unlikely and search.no_speech_probability > _NO_SPEECH_PROBABILITY:
                return None
            if not unlikely and not self._loops(attempt):
                return Reading(attempt, temperature)
            failed.append(attempt)
        best = max(failed, key=lambda attempt: (not self._loops(attempt), attempt.mean_log_prob))
        return Reading(best, _FALLBACK_TEMPERATURES[-1])

    def _loops(self, hypothesis: Hypothesis) -> bool:
        text = self._tokenizer.decode(hypothesis.tokens).strip().encode()
        return len(text) > _MAX_COMPRESSION_RATIO * len(zlib.compress(text))
