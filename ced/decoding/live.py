"""One segment's text as it grows: decode on from the committed text, and ask the commit rule."""

from dataclasses import dataclass, field

from ced.decoding import cuts
from ced.decoding.commit.candidates import Candidate, Proposal
from ced.decoding.commit.rule import CommitRule
from ced.decoding.filters import NoEarlyEnd, NoLoops, NoRereading, NoSymbols, TextOnly
from ced.decoding.greedy import Prefix, Rules, greedy
from ced.decoding.language import LanguageTracker, StartTokenProbs, start_logits
from ced.decoding.recogniser import Recogniser
from ced.decoding.records import AudioContext, CommittedPiece
from ced.decoding.speech import CERTAIN_VOICE, is_speech, is_vetoed
from ced.decoding.stops import doubts_the_edge, most_tokens, ran_out_of_audio
from ced.engine.batching import Passes
from ced.engine.protocol import Cache
from ced.settings import StreamSettings
from ced.text.tokenizer import Tokenizer

_RECOMPUTED_TOKENS = 4  # their cache entries were made with less audio than there is now
_MUTE_FRAMES = 45  # of speech, which must give some text


def live_rules(tokenizer: Tokenizer, final: bool) -> Rules:
    end = tokenizer.end_of_text  # in mid-segment it means "wait"
    return Rules(
        tokenizer,
        filters=[NoSymbols(tokenizer), TextOnly(end)],
        guards=[NoRereading(end), NoEarlyEnd(end), NoLoops()],
        stops=[] if final else [doubts_the_edge, ran_out_of_audio],
    )


def free_positions(recogniser: Recogniser, prompt: list[int]) -> int:
    """Of the decoder, for a segment's text."""
    prefix = recogniser.tokenizer.prefix(recogniser.tokenizer.languages[0], prompt)
    return recogniser.engine.dimensions.decoder.positions - len(prefix)


@dataclass
class SegmentDecoder:
    recogniser: Recogniser
    settings: StreamSettings
    text: Cache
    audio: Cache
    tracker: LanguageTracker
    prompt: list[int]
    language: str | None = None  # fixed from the first commit on
    committed: list[CommittedPiece] = field(default_factory=list)
    pending: list[Candidate] = field(default_factory=list)
    partial: str = ""
    _draft: list[int] = field(default_factory=list)
    _is_prompted: bool = True
    _text_is_cached: bool = False
    _read_frames: int = 0

    @property
    def safe_frames(self) -> int:
        used = sum(len(piece.tokens) for piece in self.committed) + len(self._draft)
        read = max(self._read_frames, self.committed[-1].last_frame if self.committed else 0)
        return cuts.safe_frames(free_positions(self.recogniser, self.prompt) - used, read)

    def step(
        self, heard: AudioContext, *, final: bool, cutting: bool = False
    ) -> Passes[list[CommittedPiece]]:
        """What this step commits. A `final` one ends the segment; after a `cutting` one speech goes on."""
        start, language, is_sure = yield from self._judge_language(heard, final)
        if start and is_vetoed(start.no_speech, heard):
            self.partial, self._draft, self.pending, self._read_frames = "", [], [], heard.frames
            return []
        proposal = yield from self._propose(language, start, heard, final)
        if not _is_speech(proposal, start, heard):
            self.partial, self._draft, self.pending = "", proposal.hypothesis.draft(0), []
            return []
        if cutting and any(
            word.first_frame < heard.frames - cuts.FURTHEST_FRAMES for word in proposal.candidates
        ):
            final = is_sure = True  # the next segment will not reach back that far

        rule = CommitRule(self.recogniser.policy, self.settings)
        tokens, confidences = rule.decide(proposal, heard, is_sure=is_sure, final=final, cutting=cutting)
        fresh = proposal.take(tokens, confidences)
        if fresh and start:
            self.language = language
            self.tracker.confirm(language, start)
        self.committed += fresh
        self.partial = "".join(piece.text for piece in proposal.pieces if piece.stop > tokens)
        self._draft, self.pending = proposal.hypothesis.draft(tokens), proposal.candidates[len(confidences) :]
        return fresh

    def _judge_language(
        self, heard: AudioContext, final: bool
    ) -> Passes[tuple[StartTokenProbs | None, str, bool]]:
        if self.language:
            return None, self.language, True
        tokenizer, self._text_is_cached = self.recogniser.tokenizer, False
        logits = yield from start_logits(tokenizer, self.text, self.audio, heard.frames)
        start = StartTokenProbs.from_logits(logits, tokenizer)
        return start, *self.tracker.judge(start, heard.voiced_between(0), final)

    def _propose(
        self, language: str, start: StartTokenProbs | None, heard: AudioContext, final: bool
    ) -> Passes[Proposal]:
        """A prompt can make text of a noise and nothing of speech, so first words must earn it."""
        if self.committed or not self.prompt:
            return (yield from self._decode(language, heard, final, prompted=self._is_prompted))
        if heard.voice_certainty >= CERTAIN_VOICE:
            proposal = yield from self._decode(language, heard, final, prompted=True)
            is_overdue = final or heard.voiced_between(0) >= _MUTE_FRAMES
            if not is_overdue or (proposal.words and _is_speech(proposal, start, heard)):
                return proposal
        return (yield from self._decode(language, heard, final, prompted=False))

    def _decode(self, language: str, heard: AudioContext, final: bool, *, prompted: bool) -> Passes[Proposal]:
        tokenizer = self.recogniser.tokenizer
        start_tokens = tokenizer.prefix(language, self.prompt if prompted else [])
        tokens = [token for piece in self.committed for token in piece.tokens]
        frames = [piece.last_frame for piece in self.committed for _ in piece.tokens]
        length = len(start_tokens) + len(tokens)
        is_cached = self._text_is_cached and prompted == self._is_prompted
        cached = max(length - _RECOMPUTED_TOKENS, 0) if is_cached else 0
        room = self.recogniser.engine.dimensions.decoder.positions - length
        limit = min(room, most_tokens(heard.frames - (frames[-1] if frames else 0)))
        prefix = Prefix(self.text, self.audio, start_tokens, tokens, frames, cached)
        hypothesis = yield from greedy(live_rules(tokenizer, final), prefix, heard, limit, self._draft)
        self._is_prompted, self._text_is_cached, self._read_frames = prompted, True, heard.frames
        return Proposal(tokenizer, hypothesis, self.committed, self.pending)


def _is_speech(proposal: Proposal, start: StartTokenProbs | None, heard: AudioContext) -> bool:
    """Only a segment that has no language yet is in doubt."""
    return not start or is_speech(start.no_speech, proposal.hypothesis.rows, heard)
