"""Decodes a passage with all its audio in view: a window of a finished recording, or the second pass.

Whisper may skip a sentence, above all another speaker's, or stop before the end. The rest of the text reads
smoothly, so only the word times show the loss: a word is followed by far more speech than it could have
taken. The audio of such a *skip* is cut out and decoded again by itself.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher
from functools import partial
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from ced.audio.mel import CONTEXT_SAMPLES, segment_mel
from ced.audio.units import FRAME_SAMPLES, WINDOW_FRAMES, Samples
from ced.decoding.alignment import LooseAlignment, WholeAlignment, most_tokens
from ced.decoding.commit import Proposal, Wording, joined_to, splits_word
from ced.decoding.greedy import Prefix, frames_before, greedy
from ced.decoding.heads import SpeechPolicy
from ced.decoding.keyterms import greedy_with_terms, key_terms
from ced.decoding.language import StartTokenProbs, start_token_probs
from ced.decoding.records import AudioContext, CommittedPiece, shifted, tokens_and_frames
from ced.decoding.window import Memory
from ced.engine.batching import run_all
from ced.engine.protocol import Cache, ChunkRequest, Engine
from ced.settings import StreamSettings
from ced.text.scripts import continues_word, ends_sentence
from ced.text.tokenizer import Tokenizer, prompt_tokens

_DRAFT_TOKENS = 8  # checking a longer draft costs more than the passes that it saves
_PROMPT_SHARE = 6  # at most a sixth of the decoder's positions go to the user's prompt
_CERTAINTY_FRAMES = 5  # a passage's certainty is the highest probability that this many frames reach
# When a passage's end is kept as context: the audio before its first word, and how far to look for a pause.
_LEAD_IN_FRAMES, _CUT_REACH_FRAMES = 6, 150
_MOST_REREADINGS = 6  # how often the same audio may be decoded again

# These lengths count only voiced frames.
_TOKEN_FRAMES, _DIGIT_FRAMES = 12, 15  # the most that a token can take, and what each of its digits adds
# A skip is this much speech that no word can have taken: between two words, and at an end of the passage.
_SKIP_FRAMES, _SKIP_FRAMES_AT_ENDS = 50, 30
_SKIP_FRAMES_IN_TRANSLATION = 150

_MARGIN_WORDS = 4  # a skip is cut out with up to this many words on each side, whose times may be wrong
_WORD_MARGIN_FRAMES = 4  # a word's audio reaches this far beyond its attention
_SENTENCE_END_FRAMES = 10  # as a place to cut, a full stop counts as a pause of this length


@dataclass(frozen=True)
class Passage:
    """A whole number of frames of audio. If its first part has been decoded, `pieces` is that text."""

    samples: Samples
    voice: NDArray[np.float32]  # the voice detector's probability for each voiced frame, and 0 for the others
    pieces: Sequence[CommittedPiece] = ()

    @classmethod
    def empty(cls) -> "Passage":
        return cls(np.zeros(0, np.float32), np.zeros(0, np.float32))

    @property
    def frames(self) -> int:
        return len(self.voice)

    def context(self, first_frame: int = 0) -> AudioContext:
        voice = np.sort(self.voice[self.voice > 0])
        certainty = float(voice[-_CERTAINTY_FRAMES]) if len(voice) >= _CERTAINTY_FRAMES else 0.0
        steadiness = float(np.median(voice)) if len(voice) else 0.0
        return AudioContext(
            self.frames, self.frames, 0, self.voice > 0, certainty, first_frame, voice_steadiness=steadiness
        )

    def __add__(self, later: "Passage") -> "Passage":
        return Passage(
            np.append(self.samples, later.samples), np.append(self.voice, later.voice), self.pieces
        )

    def audio(self, start: int, stop: int | None = None) -> "Passage":
        """The audio between these frames, without any text."""
        stop = self.frames if stop is None else stop
        return Passage(self.samples[start * FRAME_SAMPLES : stop * FRAME_SAMPLES], self.voice[start:stop])

    def ending(self, most_frames: int) -> "Passage":
        """Returns the last words and their audio, which is at most that long. It starts in a pause."""
        pieces, earliest = self.pieces, self.frames - most_frames

        def pause_before(at: int) -> int:
            return int(np.sum(self.voice[pieces[at - 1].first_frame : pieces[at].first_frame] == 0))

        possible = [
            at
            for at in range(1, len(pieces))
            if pieces[at].is_word
            and 0 <= pieces[at].first_frame - _LEAD_IN_FRAMES - earliest < _CUT_REACH_FRAMES
            and not continues_word(pieces[at - 1].text, pieces[at].text)
        ]
        if not possible:
            return Passage.empty()
        first = max(possible, key=pause_before)
        start = max(pieces[first].first_frame - _LEAD_IN_FRAMES, 0)
        return replace(self.audio(start), pieces=shifted(pieces[first:], -start))


@dataclass(frozen=True)
class Encoded:
    passage: Passage
    encoder: Cache  # kept so that more audio can be appended
    audio: Cache
    start: StartTokenProbs  # for the audio that was encoded last


@dataclass(frozen=True)
class Task:
    language: str
    settings: StreamSettings
    memory: Memory = field(default_factory=Memory)  # the earlier text, for the prompt
    translate: bool = False
    draft: str = ""  # a guess at the text, for speculative decoding

    @property
    def unprompted(self) -> "Task":
        return replace(self, settings=replace(self.settings, prompt=""), memory=Memory(), draft="")


@dataclass(frozen=True)
class PassageReader:
    """Encodes and decodes passages. It calls the engine directly, so its work is not batched with streams."""

    engine: Engine
    tokenizer: Tokenizer
    speech_policy: SpeechPolicy

    def encode(self, passage: Passage, earlier: Encoded | None = None) -> Encoded:
        """Encodes the passage as one chunk. If it begins with an `earlier` one, those states are kept."""
        engine, first, frames = self.engine, earlier.passage.frames if earlier else 0, passage.frames
        encoder = earlier.encoder if earlier else engine.encoder_cache(WINDOW_FRAMES)
        audio = earlier.audio if earlier else engine.audio_cache(WINDOW_FRAMES)
        mel = segment_mel(np.pad(passage.samples, (0, CONTEXT_SAMPLES)), engine.dimensions.mels, causal=False)
        engine.commit(engine.encode([ChunkRequest(encoder, mel, first, frames, frames)])[0], audio, first)
        return Encoded(passage, encoder, audio, self.start_tokens(audio, [range(first, frames)])[0])

    def start_tokens(self, audio: Cache, spans: Sequence[range]) -> list[StartTokenProbs]:
        """The probabilities of each language and of no speech, for each span of frames by itself."""
        engine, tokenizer = self.engine, self.tokenizer
        jobs = [
            start_token_probs(tokenizer, engine.text_cache(1), audio, span.stop, frames_before(span.start))
            for span in spans
        ]
        return run_all(engine.decode, jobs)

    def read(
        self, encoded: Encoded, task: Task, first_frame: int = 0, rereadings: int = _MOST_REREADINGS
    ) -> list[CommittedPiece]:
        """Returns the text from `first_frame` on. Each skip is decoded again, alone and with no prompt."""
        passage, context = encoded.passage, encoded.passage.context(first_frame)
        if not context.is_certain_speech:  # a prompt can make text of a noise
            task = task.unprompted
        pieces, is_cut_off = self._read_once(encoded, task, context)
        if not rereadings or not (pieces or context.is_certain_speech):
            return pieces
        is_prompted = bool(passage.pieces or self._prompt(task))
        # The skips are taken from the last to the first, so that the earlier ones' indices stay right.
        for own, span in reversed(skipped_spans(pieces, context, task.translate, is_cut_off)):
            # The same audio with the same prompt would only give the same text, so it is split in two.
            is_same = len(span) == passage.frames and not is_prompted
            again: list[CommittedPiece] = []
            for part in halves(context) if is_same else [span]:
                is_whole = len(part) == passage.frames
                alone = encoded if is_whole else self.encode(passage.audio(part.start, part.stop))
                found = shifted(self.read(alone, task.unprompted, 0, rereadings - 1), part.start)
                again += self._joined([*pieces[: own.start], *again], found)
            if _word_tokens(again) > _word_tokens(pieces[own]):
                pieces[own] = again
        return pieces

    def _read_once(
        self, encoded: Encoded, task: Task, context: AudioContext
    ) -> tuple[list[CommittedPiece], bool]:
        """Returns the text, and whether it ran out of positions, as 18 s of Georgian do."""
        engine, tokenizer, settings = self.engine, self.tokenizer, task.settings
        positions, known = engine.dimensions.decoder.positions, encoded.passage.pieces
        start_tokens = tokenizer.prefix(task.language, self._prompt(task), translate=task.translate)
        tokens, frames = tokens_and_frames(known)
        prefix = Prefix(engine.text_cache(positions), encoded.audio, start_tokens, tokens, frames)
        most = min(positions - len(prefix), most_tokens(context.frames - context.first_frame))
        if most <= 0:
            return [], False
        kind = LooseAlignment if task.translate else WholeAlignment
        alignment = kind(tokenizer, tokens, frames, context, final=True)
        redraft = partial(next_draft, tokenizer.encode(task.draft))
        terms = key_terms(tokenizer, settings.keyterms)
        search = alignment.rules, prefix, context, most, redraft([]), redraft if task.draft else None
        job = greedy_with_terms(terms, *search) if terms else greedy(*search)
        found = alignment.trimmed(run_all(engine.decode, [job])[0])
        wording = Wording.of(terms, settings.numerals, task.language, settings.script)
        proposal = Proposal(tokenizer, found, [], [], context.first_frame, wording)
        remembered = task.memory.pieces if task.memory.language == task.language else ()
        if not proposal.words or splits_word(known or remembered, proposal.pieces):
            return [], False
        if not self.speech_policy.accepts(encoded.start, found.rows, context):
            return [], False
        pieces = proposal.take(len(found.steps), [word.probability for word in proposal.candidates])
        return pieces, len(found.steps) >= most and found.ending.token != tokenizer.end_of_text

    def _joined(self, before: Sequence[CommittedPiece], pieces: list[CommittedPiece]) -> list[CommittedPiece]:
        """Corrects the first word's capital and space, in pieces that were decoded without those `before`."""
        if not (before and pieces):
            return pieces
        text = "".join(piece.text for piece in before)
        return [replace(pieces[0], text=joined_to(text, self.tokenizer, pieces[0].text)), *pieces[1:]]

    def _prompt(self, task: Task) -> list[int]:
        most = self.engine.dimensions.decoder.positions // _PROMPT_SHARE
        return prompt_tokens(self.tokenizer, task.settings.prompt)[-most:] + task.memory.tokens(task.language)


def _word_tokens(pieces: Sequence[CommittedPiece]) -> int:
    return sum(len(piece.tokens) for piece in pieces if piece.is_word)


def next_draft(live: Sequence[int], written: Sequence[int]) -> list[int]:
    """A draft for speculative decoding: the `live` tokens that would follow those `written` so far."""
    *matches, _ = SequenceMatcher(None, written, live, autojunk=False).get_matching_blocks()
    start = len(written) + (matches[-1].b - matches[-1].a if matches else 0)
    return list(live[start : start + _DRAFT_TOKENS])


def skipped_spans(
    pieces: Sequence[CommittedPiece], context: AudioContext, is_translation: bool, is_cut_off: bool = False
) -> list[tuple[slice, range]]:
    """Finds the skips, in order. For each, returns the pieces to replace and the frames to decode again.

    Text that `is_cut_off` had no room for more tokens, so its end counts as a skip too.
    """
    whole = range(context.first_frame, context.frames)
    firsts = [at for at, piece in enumerate(pieces) if piece.is_word]  # the index of each word's piece
    if not firsts:
        return [(slice(0, len(pieces)), whole)]
    words, last = [pieces[at] for at in firsts], len(firsts)
    firsts.append(len(pieces))
    # These lists have an item for each gap. Gap k lies before word k, and gap `last` after all the words.
    starts = [whole.start, *(word.last_frame + 1 for word in words)]
    stops = [*(word.first_frame for word in words), whole.stop]
    # The frame by which the word before each gap must be over.
    dues = [whole.start, *(word.first_frame + _most_frames(word) for word in words)]

    def is_skip(gap: int) -> bool:
        least = _SKIP_FRAMES_AT_ENDS if gap in (0, last) else _SKIP_FRAMES
        least = _SKIP_FRAMES_IN_TRANSLATION if is_translation else least
        return (is_cut_off and gap == last) or context.voiced_between(dues[gap], stops[gap]) >= least

    def quiet(gap: int) -> NDArray[np.intp]:
        return starts[gap] + np.flatnonzero(~context.voiced[starts[gap] : stops[gap]])

    def merit(gap: int) -> float:
        if gap in (0, last):
            return np.inf
        if not context.voiced_between(stops[gap], starts[gap + 1] + _WORD_MARGIN_FRAMES):
            return -1  # the next word has no voice here, so it was said earlier, and a cut would double it
        return len(quiet(gap)) + _SENTENCE_END_FRAMES * ends_sentence(pieces[firsts[gap] - 1].text)

    def cut(gap: int) -> tuple[int, int]:
        """Returns how many pieces lie before a cut in this gap, and the cut's frame."""
        if gap in (0, last):
            return (len(pieces), whole.stop) if gap else (0, whole.start)
        return firsts[gap], int(np.median(quiet(gap) if len(quiet(gap)) else [starts[gap], stops[gap]]))

    def around(gap: int) -> tuple[int, int, int, int]:
        """Returns the `cut` before the skip in this gap, and then the one after it."""
        is_stretched = gap and starts[gap] > dues[gap] + _SKIP_FRAMES_AT_ENDS
        if gap and not is_stretched and ends_sentence(pieces[firsts[gap] - 1].text):
            # Whole sentences were skipped, and the word before them has a plausible end. No word need go.
            stop = whole.stop if gap == last else stops[gap] - _WORD_MARGIN_FRAMES
            return firsts[gap], starts[gap] + _WORD_MARGIN_FRAMES, firsts[gap], stop
        before = max(reversed(range(max(gap - _MARGIN_WORDS, 0), gap)), key=merit, default=0)
        after = max(range(gap + 1, min(gap + _MARGIN_WORDS, last) + 1), key=merit, default=last)
        return *cut(before), *cut(after)

    spans: list[tuple[slice, range]] = []
    for first, start, end, stop in map(around, filter(is_skip, range(last + 1))):
        while spans and start <= spans[-1][1].stop:
            own, frames = spans.pop()
            first, start = min(first, own.start), min(start, frames.start)
            end, stop = max(end, own.stop), max(stop, frames.stop)
        spans.append((slice(first, end), range(start, stop)))
    return [(own, frames) for own, frames in spans if frames]  # the margins may leave a skip no frames


def _most_frames(word: CommittedPiece) -> int:
    return _TOKEN_FRAMES * len(word.tokens) + _DIGIT_FRAMES * sum(map(str.isdigit, word.text))


def phrases(context: AudioContext, least_pause_frames: int) -> list[range]:
    """Splits the frames in the middle of each pause that is at least that long."""
    cuts = [_middle(pause) for pause in _pauses(context) if len(pause) >= least_pause_frames]
    return [range(*each) for each in pairwise([0, *cuts, context.frames])]


def halves(context: AudioContext) -> list[range]:
    """Splits the frames in two, at a long pause near the middle. Without a pause, returns nothing."""
    if not (pauses := _pauses(context)):
        return []
    cut = _middle(max(pauses, key=lambda pause: len(pause) * min(pause.start, context.frames - pause.stop)))
    return [range(cut), range(cut, context.frames)]


def _pauses(context: AudioContext) -> list[range]:
    """The pauses that have voice on both sides."""
    frames = np.flatnonzero(context.voiced)
    return [range(frames[at] + 1, frames[at + 1]) for at in np.flatnonzero(np.diff(frames) > 1)]


def _middle(frames: range) -> int:
    return (frames.start + frames.stop) // 2
