"""Word times from a transcript, by CTC forced alignment. Needs the `align` extra."""

import unicodedata
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from ced.audio.units import FRAME_SAMPLES, FRAMES_PER_SECOND, SAMPLE_RATE, Samples
from ced.data.clips import Clip, CorpusError, TimedWord
from ced.engine.devices import choose_device
from ced.errors import AudioError, CedError, ModelError
from ced.text.languages import language_code

ENGLISH_MODEL = "facebook/wav2vec2-base-960h"
MAX_CLIP_SECONDS = 600  # forced alignment needs memory for frames x letters
WINDOW_FRAMES = 20 * FRAMES_PER_SECOND
CONTEXT_FRAMES = 2 * FRAMES_PER_SECOND
RECEPTIVE_SAMPLES = 400  # the audio that wav2vec2's convolutions need for one frame

# CTC marks a letter with a brief spike inside its sound, so a word starts before its first spike and ends
# after its last. These margins give no median bias against Kaldi alignments of LibriSpeech training clips.
LEAD_SECONDS = 0.08
TAIL_SECONDS = 0.10


class Aligner:
    def __init__(self, model: str = ENGLISH_MODEL, device: str | None = None) -> None:
        try:
            import transformers
            from torchaudio.functional import forced_align, merge_tokens
        except (ImportError, OSError, RuntimeError) as error:
            raise CedError(
                'ced align needs its extra, best in an environment of its own: pip install ".[align]". '
                f"torchaudio must come from the same index as torch ({error})"
            ) from error
        self._forced_align, self._merge_tokens = forced_align, merge_tokens
        self.english_only = model == ENGLISH_MODEL
        transformers.logging.set_verbosity_error()
        self.device = torch.device(choose_device(device))
        try:
            self.network: Any = transformers.AutoModelForCTC.from_pretrained(model).to(self.device).eval()
            self.features = transformers.AutoFeatureExtractor.from_pretrained(model)
            tokenizer = transformers.AutoTokenizer.from_pretrained(model)
        except Exception as error:  # the hub, transformers and torch each raise their own types
            raise ModelError(
                f"cannot load the CTC model {model}: {str(error).strip().splitlines()[0]}"
            ) from error
        if getattr(self.network.config, "inputs_to_logits_ratio", None) != FRAME_SAMPLES:
            raise ModelError(f"{model} is not a wav2vec2-style model with frames of 20 ms")
        self.vocabulary: dict[str, int] = tokenizer.get_vocab()
        self.blank: int = tokenizer.pad_token_id
        self.separator = self.vocabulary.get("|")

    def align(self, clip: Clip) -> tuple[TimedWord, ...]:
        """Returns the timed words. A word that the model cannot spell, such as a numeral, is left out."""
        if self.english_only and language_code(clip.language) not in (None, "en"):
            raise CorpusError(f"its language is {clip.language}: give a --model that knows it")
        words = [word for word in (clip.text or "").split() if any(map(str.isalnum, word))]
        spellings = [spell(word, self.vocabulary) for word in words]
        if not any(spellings):
            raise CorpusError("the model has no letters for its text" if words else "it has no transcript")
        samples, _ = clip.read(SAMPLE_RATE)
        duration = len(samples) / SAMPLE_RATE
        if duration > MAX_CLIP_SECONDS:
            raise AudioError(f"it lasts {duration:.0f} s, and the limit is {MAX_CLIP_SECONDS} s")
        spikes = self._find_spikes(self.log_probabilities(samples), spellings)
        return tuple(
            TimedWord(word, start, end)
            for word, spelling, (start, end) in zip(words, spellings, widen(spikes, duration), strict=True)
            if spelling
        )

    @torch.inference_mode()
    def log_probabilities(self, samples: Samples) -> torch.Tensor:
        """[frames, letters]. The model runs on overlapping windows, since attention's cost is quadratic."""
        samples = np.pad(samples, (0, RECEPTIVE_SAMPLES))
        frames = (len(samples) - RECEPTIVE_SAMPLES) // FRAME_SAMPLES + 1
        parts = []
        for first in range(0, frames, WINDOW_FRAMES):
            start, stop = max(first - CONTEXT_FRAMES, 0), first + WINDOW_FRAMES + CONTEXT_FRAMES
            window = samples[start * FRAME_SAMPLES : stop * FRAME_SAMPLES]
            inputs = self.features(window, sampling_rate=SAMPLE_RATE, return_tensors="pt").to(self.device)
            parts.append(self.network(**inputs).logits[0, first - start :][:WINDOW_FRAMES].float().cpu())
        return torch.cat(parts).log_softmax(-1)

    def _find_spikes(self, scores: torch.Tensor, spellings: Sequence[list[int]]) -> list[tuple[float, float]]:
        """For each word, the seconds from the start of its first letter to the end of its last."""
        wildcard = scores.shape[1]  # an added letter that fits any frame, for words without a spelling
        scores = torch.nn.functional.pad(scores, (0, 1))
        targets: list[int] = []
        bounds = []
        for spelling in spellings:
            if targets and self.separator is not None:
                targets.append(self.separator)
            bounds.append((len(targets), len(targets) + max(len(spelling), 1) - 1))
            targets += spelling or [wildcard]
        doubled = sum(first == second for first, second in pairwise(targets))  # CTC puts a blank between them
        if len(targets) + doubled > len(scores):
            raise CorpusError("its text is too long for its audio")
        path, path_scores = self._forced_align(scores[None], torch.tensor([targets]), blank=self.blank)
        letters = self._merge_tokens(path[0], path_scores[0], blank=self.blank)
        return [
            (letters[first].start / FRAMES_PER_SECOND, letters[last].end / FRAMES_PER_SECOND)
            for first, last in bounds
        ]


def spell(word: str, vocabulary: Mapping[str, int]) -> list[int]:
    """The model's letters for a word, or none if any letter or digit in it has no counterpart."""
    letters = []
    word = unicodedata.normalize("NFC", word).replace("\N{RIGHT SINGLE QUOTATION MARK}", "'").strip("'")
    for character in word:
        bare = unicodedata.normalize("NFKD", character)[0]
        forms = (character, character.upper(), character.lower(), bare.upper(), bare.lower())
        letter = next((vocabulary[form] for form in forms if form in vocabulary), None)
        if letter is None and character.isalnum():
            return []
        if letter is not None and character != "|":
            letters.append(letter)
    return letters


def widen(spikes: Sequence[tuple[float, float]], duration: float) -> list[tuple[float, float]]:
    """Adds the margins to each word's spikes. Neighbours that would then overlap share their gap."""
    starts = [max(start - LEAD_SECONDS, 0) for start, _ in spikes]
    ends = [min(end + TAIL_SECONDS, duration) for _, end in spikes]
    for index in range(len(spikes) - 1):
        if ends[index] > starts[index + 1]:
            end, gap = spikes[index][1], spikes[index + 1][0] - spikes[index][1]
            ends[index] = starts[index + 1] = end + gap * TAIL_SECONDS / (TAIL_SECONDS + LEAD_SECONDS)
    return [(round(start, 2), round(end, 2)) for start, end in zip(starts, ends, strict=True)]
