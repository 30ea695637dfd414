"""Audio of any length: each window starts where the last one's final whole phrase ended."""

from collections.abc import Iterator

import numpy as np

from ced.audio.units import FRAME_SAMPLES, SAMPLE_RATE, WINDOW_SAMPLES, Samples
from ced.decoding.keyterms.trie import key_terms
from ced.decoding.offline.phrases import Phrase, settled_part, timed_phrases
from ced.decoding.offline.window import Reading, Window, Windows
from ced.decoding.wording import Wording
from ced.settings import StreamSettings
from ced.text.prompts import prompt_tokens

_SURE_LANGUAGE_PROBABILITY = 0.5
_MAX_TRUSTED_TEMPERATURE = 0.5  # text drawn above this would lead the next window astray
_MIN_PROMPTED_SHARE = 0.8  # of the letters that the window gives without the prompt
_MIN_TAIL_SAMPLES = SAMPLE_RATE // 5  # less holds no word, and the model would make one up


class LongForm:
    """Holds one window of audio and half a context of text, however long the recording is."""

    def __init__(
        self, windows: Windows, settings: StreamSettings, beam_size: int, translate: bool = False
    ) -> None:
        self._windows, self._tokenizer, self._settings = windows, windows.tokenizer, settings
        self._language, self._beam_size, self._translate = settings.fixed_language, beam_size, translate
        self._terms = key_terms(self._tokenizer, settings.keyterms)
        self._context_tokens = windows.engine.dimensions.decoder.positions // 2 - 1
        self._prompt = prompt_tokens(self._tokenizer, settings.prompt)[-self._context_tokens :]
        self._earlier: list[int] = []
        self._samples = np.zeros(0, np.float32)
        self._first_frame = 0  # of `_samples`

    def feed(self, samples: Samples) -> Iterator[Phrase]:
        """Take more audio at 16 kHz, and transcribe each window that is full."""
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
        """Whisper skips speech that it takes a prompt to have covered, so that reading must hold its own."""

        def letters(reading: Reading | None) -> int:
            return sum(map(str.isalnum, self._tokenizer.decode(reading.attempt.tokens))) if reading else 0

        plain = window.read(language, self._earlier, self._beam_size, self._terms, self._translate)
        if not self._prompt:
            return plain
        prompted = window.read(
            language, self._prompt + self._earlier, self._beam_size, self._terms, self._translate
        )
        return prompted if letters(prompted) >= _MIN_PROMPTED_SHARE * letters(plain) else plain

    def _transcribe(self, samples: Samples, frames: int) -> tuple[list[Phrase], int]:
        window, settings = self._windows.at(self._first_frame, samples), self._settings
        language, probability = (
            (self._language, 1.0) if self._language else window.detect_language(settings.language)
        )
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
