"""Live translation into English: a second text from the same states, decoded with Whisper's translate task.

Translation changes the order of words, so it waits longer than the transcript does. A word is committed once
two successive hypotheses agree on it, and its attention is well behind the edge.
"""

from dataclasses import dataclass, field, replace
from itertools import takewhile

from ced.decoding.alignment import LooseAlignment
from ced.decoding.commit import Candidate, Proposal, splits_word
from ced.decoding.greedy import Prefix, frames_before, greedy
from ced.decoding.records import AudioContext, CommittedPiece, shifted, tokens_and_frames
from ced.engine.batching import Passes
from ced.engine.protocol import Cache
from ced.text.tokenizer import Tokenizer

_STEP_FRAMES = 40  # the least new audio for another hypothesis, unless the speaker has paused
_PATIENCE_FRAMES = 150  # a word this far behind the edge is committed without agreement
_RECOMPUTED_TOKENS = 8  # of the committed text, whose cache entries were made with less audio
# A segment's translation may have 8 tokens, and one more for every 5 voiced frames.
_SPARE_TOKENS, _FRAMES_PER_TOKEN = 8, 5
_PROMPT_TOKENS = 16  # of the text that a rollover drops, this much becomes the prompt
_UNFINISHED_PROBABILITY = 0.5  # a last word that is this likely to go on is not committed


@dataclass
class Translator:
    tokenizer: Tokenizer
    text: Cache  # its own
    audio: Cache  # shared with the transcript
    positions: int  # the size of `text`
    _language: str | None = None  # that of the speech
    _prompt: list[int] = field(default_factory=list)
    _committed: list[CommittedPiece] = field(default_factory=list)
    _earlier_pieces: int = 0  # how many of the committed pieces belong to earlier segments
    _pending: list[Candidate] = field(default_factory=list)  # the uncommitted words of the last hypothesis
    _draft: list[int] = field(default_factory=list)  # their tokens, for speculative decoding
    _first_frame: int = 0  # the audio before this frame is skipped
    _decoded_frames: int = 0  # the edge at the last hypothesis
    _is_cached: bool = False  # `text` holds the prompt and the committed pieces

    def start_afresh(self, frame: int) -> None:
        """Forgets the text, and skips the audio before that frame."""
        self._language, self._prompt, self._is_cached = None, [], False
        self._committed, self._earlier_pieces, self._pending, self._draft = [], 0, [], []
        self._first_frame = self._decoded_frames = frame

    def step(self, context: AudioContext, language: str) -> Passes[list[CommittedPiece]]:
        if context.frames - self._decoded_frames < _STEP_FRAMES and not context.is_at_pause:
            return []
        proposal = yield from self._propose(context, language, final=False)
        ready = takewhile(lambda word: _is_ready(word, context), _whole_words(proposal))
        return self._commit(proposal, len(list(ready)))

    def finish(self, context: AudioContext, language: str) -> Passes[list[CommittedPiece]]:
        """Commits the rest of the segment. Its text stays as context, since the sentence may go on."""
        proposal = yield from self._propose(context, language, final=True)
        has_context = self._earlier_pieces or self._prompt
        if not proposal.words and has_context and self._earlier_pieces == len(self._committed):
            # The whole segment gave no words, so the earlier text may have made Whisper end at once.
            self.start_afresh(max(self._first_frame, context.first_frame))
            proposal = yield from self._propose(context, language, final=True)
        pieces = self._commit(proposal, len(proposal.words), final=True)
        self._earlier_pieces, self._draft = len(self._committed), []
        return pieces

    def commit_before(
        self, context: AudioContext, language: str, restart: int
    ) -> Passes[list[CommittedPiece]]:
        """Commits the words before the frame `restart`, whose audio a rollover is about to drop."""
        proposal = yield from self._propose(context, language, final=True)
        return self._commit(proposal, sum(word.first_frame < restart for word in proposal.candidates))

    def roll_over(self, restart: int) -> None:
        """Follows the window's rollover, after which the frame `restart` is frame 0."""
        language = self._language
        carried = shifted([piece for piece in self._committed if piece.first_frame >= restart], -restart)
        leaving = len(self._committed) - len(carried)
        earlier, _ = tokens_and_frames(self._committed[:leaving])
        earlier_pieces = max(self._earlier_pieces - leaving, 0)
        self.start_afresh(max(self._first_frame - restart, 0))
        # Without an English prompt, a window that starts in mid-clause may be transcribed and not translated.
        self._committed, self._prompt, self._language = carried, earlier[-_PROMPT_TOKENS:], language
        self._earlier_pieces = earlier_pieces

    def _propose(self, context: AudioContext, language: str, final: bool) -> Passes[Proposal]:
        if self._language not in (None, language):
            self.start_afresh(max(self._first_frame, context.first_frame))
        first_frame = min(max(context.first_frame, self._first_frame), context.frames - 1)
        context = replace(context, first_frame=first_frame)
        tokenizer, segment = self.tokenizer, self._committed[self._earlier_pieces :]
        start_tokens = tokenizer.prefix(language, self._prompt, translate=True)
        tokens, frames = tokens_and_frames(self._committed)
        length = len(start_tokens) + len(tokens)
        cached = max(length - _RECOMPUTED_TOKENS, 0) if self._is_cached else 0
        skipped = frames_before(self._first_frame)
        prefix = Prefix(self.text, self.audio, start_tokens, tokens, frames, cached, skipped)
        most = _SPARE_TOKENS + context.voiced_frames // _FRAMES_PER_TOKEN - len(tokens_and_frames(segment)[0])
        alignment = LooseAlignment(tokenizer, tokens, frames, context, final=final)
        limit = max(min(most, self.positions - length), 0)
        found = alignment.trimmed((yield from greedy(alignment.rules, prefix, context, limit, self._draft)))
        self._language, self._decoded_frames, self._is_cached = language, context.frames, True
        proposal = Proposal(tokenizer, found, segment, self._pending, context.first_frame)
        if not segment and splits_word(self._committed, proposal.pieces):
            self.start_afresh(context.first_frame)
            return (yield from self._propose(context, language, final))
        return proposal

    def _commit(self, proposal: Proposal, count: int, final: bool = False) -> list[CommittedPiece]:
        """Commits the first `count` words.

        Punctuation waits until a word follows it, since Whisper ends any cut-off audio with a full stop.
        """
        words, tokens = proposal.words, 0
        if final:
            tokens = len(proposal.hypothesis.steps)
        elif count:
            tokens = words[count].start if count < len(words) else words[-1].stop
        pieces = proposal.take(tokens, [word.probability for word in proposal.candidates[:count]])
        self._committed += pieces
        self._pending, self._draft = proposal.candidates[count:], proposal.hypothesis.draft(tokens)
        return pieces


def _whole_words(proposal: Proposal) -> list[Candidate]:
    """The candidates, without the last if decoding stopped in its middle."""
    words = proposal.candidates
    return [word for word in words if word.words_after or word.follower.continuing < _UNFINISHED_PROBABILITY]


def _is_ready(word: Candidate, context: AudioContext) -> bool:
    return word.steps_unchanged > 0 or context.frames - word.last_frame >= _PATIENCE_FRAMES
