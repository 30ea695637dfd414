"""The second pass: a stretch of speech encoded whole, and read again beside what came before it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from functools import partial

import numpy as np
from numpy.typing import NDArray

from ced.audio.mel import CONTEXT_SAMPLES, segment_mel
from ced.audio.units import FRAME_SAMPLES, Samples
from ced.decoding.alignment import Alignment
from ced.decoding.commit import Proposal, Wording
from ced.decoding.greedy import Prefix
from ced.decoding.keyterms import greedy_with_terms, key_terms
from ced.decoding.records import AudioContext, CommittedPiece, tokens_and_frames
from ced.decoding.window import carry_over
from ced.engine.batching import run_all
from ced.engine.protocol import ChunkRequest, Engine
from ced.settings import StreamSettings
from ced.text.prompts import prompt_tokens
from ced.text.tokenizer import Tokenizer

_DRAFT_TOKENS = 8  # a pass with more rows costs more than the passes that it saves
_PROMPT_SHARE = 6  # of the decoder's positions


@dataclass(frozen=True)
class Passage:
    """Whole frames of audio, with the text that is known for their start."""

    samples: Samples
    voiced: NDArray[np.bool_]
    pieces: Sequence[CommittedPiece] = ()

    @classmethod
    def empty(cls) -> "Passage":
        return cls(np.zeros(0, np.float32), np.zeros(0, bool))

    @property
    def frames(self) -> int:
        return len(self.voiced)

    def __add__(self, later: "Passage") -> "Passage":
        return Passage(
            np.append(self.samples, later.samples), np.append(self.voiced, later.voiced), self.pieces
        )

    def audio(self, start: int, stop: int | None = None) -> "Passage":
        stop = self.frames if stop is None else stop
        return Passage(self.samples[start * FRAME_SAMPLES : stop * FRAME_SAMPLES], self.voiced[start:stop])

    def ending(self) -> "Passage":
        """Its last few words, with their audio."""
        start, pieces = carry_over(self.pieces, [], self.frames)
        return replace(self.audio(start), pieces=pieces) if pieces else Passage.empty()


@dataclass(frozen=True)
class SecondPass:
    engine: Engine
    tokenizer: Tokenizer

    def read(
        self, passage: Passage, first_frame: int, language: str, settings: StreamSettings, live_text: str
    ) -> list[CommittedPiece] | None:
        """The text from `first_frame` on. None if it does not fit the decoder's positions."""
        engine, tokenizer, frames = self.engine, self.tokenizer, passage.frames
        positions = engine.dimensions.decoder.positions
        mel = segment_mel(np.pad(passage.samples, (0, CONTEXT_SAMPLES)), engine.dimensions.mels, causal=False)
        [states] = engine.encode([ChunkRequest(engine.encoder_cache(frames), mel, 0, frames, frames)])
        start_tokens = tokenizer.prefix(
            language, prompt_tokens(tokenizer, settings.prompt)[-positions // _PROMPT_SHARE :]
        )
        tokens, peaks = tokens_and_frames(passage.pieces)
        prefix = Prefix(engine.text_cache(positions), engine.audio_cache(frames), start_tokens, tokens, peaks)
        if (room := positions - len(prefix)) <= 0:
            return None
        engine.commit(states, prefix.audio, 0)

        heard = AudioContext(frames, frames, 0, passage.voiced, 1.0, first_frame)
        alignment = Alignment(tokenizer, tokens, peaks, heard, final=True)
        redraft = partial(next_draft, tokenizer.encode(live_text))
        terms = key_terms(tokenizer, settings.keyterms)
        job = greedy_with_terms(terms, alignment.rules, prefix, heard, room, redraft([]), redraft)
        [found] = run_all(engine.decode, [job])
        if len(found.steps) == room:
            return None
        found = alignment.trimmed(found)
        wording = Wording.of(terms, settings.numerals, language, settings.script)
        proposal = Proposal(tokenizer, found, [], [], first_frame, wording)
        return proposal.take(len(found.steps), [word.probability for word in proposal.candidates])


def next_draft(live: Sequence[int], written: Sequence[int]) -> list[int]:
    """The live tokens that follow the last that both passes have."""
    *matches, _ = SequenceMatcher(None, written, live, autojunk=False).get_matching_blocks()
    start = len(written) + (matches[-1].b - matches[-1].a if matches else 0)
    return list(live[start : start + _DRAFT_TOKENS])
