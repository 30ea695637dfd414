"""Text as it grows: decode on from the committed text, and ask the commit rule.

The text and audio of earlier segments stay in the caches as context, for as long as the encoder keeps them.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from ced.audio.mel import Mel
from ced.decoding import cuts
from ced.decoding.claims import OutOfVoice
from ced.decoding.commit.candidates import Candidate, Proposal, splits_word
from ced.decoding.commit.rule import CommitRule
from ced.decoding.filters import (
    TOKEN_FRAMES,
    NoEarlyEnd,
    NoLoops,
    NoMuteSegment,
    NoRereading,
    NoSymbols,
    TextOnly,
)
from ced.decoding.greedy import Prefix, Rules
from ced.decoding.keyterms.bias import FalseStarts, greedy_with_terms
from ced.decoding.keyterms.trie import KeyTerms
from ced.decoding.language import LanguageTracker, StartTokenProbs
from ced.decoding.language_checks import LanguageChecks
from ced.decoding.recogniser import Recogniser
from ced.decoding.records import AudioContext, CommittedPiece, tokens_and_frames
from ced.decoding.speech import CERTAIN_VOICE, is_speech, is_vetoed
from ced.decoding.stops import doubts_the_edge, most_tokens, ran_out_of_audio
from ced.decoding.timing import frames_before
from ced.decoding.turns.features import LastWord, last_word
from ced.decoding.wording import Wording
from ced.engine.batching import Passes
from ced.engine.protocol import Cache
from ced.settings import StreamSettings
from ced.text.numerals import ends_in_open_number
from ced.text.scripts import ends_sentence
from ced.text.tokenizer import Tokenizer
from ced.text.words import split_pieces

_RECOMPUTED_TOKENS = 4  # their cache entries were made with less audio than there is now
_LIKELY_LANGUAGE = 0.7
_LIKELY_WORD = 0.5
_SENTENCE_PAUSE_MS = 600
_MUTE_FRAMES = 45  # of speech, which must give some text
# Of voice past the last word, with no guess at it or a text astray: in mid-segment, and at a segment's end.
_STUCK_FRAMES, _STUCK_FRAMES_AT_END = 70, 25


def live_rules(tokenizer: Tokenizer, final: bool) -> Rules:
    end = tokenizer.end_of_text  # in mid-segment it means "wait"
    return Rules(
        tokenizer,
        filters=[NoSymbols(tokenizer), TextOnly(end)],
        guards=[
            NoRereading(tokenizer),
            NoEarlyEnd(tokenizer),
            NoLoops(),
            *([NoMuteSegment(end)] if final else []),
        ],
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
    checks: LanguageChecks
    prompt: list[int]
    terms: KeyTerms | None = None
    language: str | None = None  # fixed from a segment's first commit on
    committed: list[CommittedPiece] = field(default_factory=list)
    pending: list[Candidate] = field(default_factory=list)
    partial: str = ""
    read_from: int = 0  # the decoder sees no frame before this, nor its text
    _earlier_pieces: int = 0  # of `committed`, those of earlier segments
    _text_language: str | None = None
    _draft: list[int] = field(default_factory=list)
    _false_starts: FalseStarts = field(default_factory=dict)
    _owes_capital: bool = False  # the last segment's text ended a sentence
    _is_prompted: bool = True
    _cached: tuple[str, bool] | None = None  # the language of the text's cache, and whether it has the prompt
    _read_frames: int = 0
    _read_language: str = ""
    _last_word: LastWord | None = None

    def adopt(
        self, settings: StreamSettings, tracker: LanguageTracker, prompt: list[int], terms: KeyTerms | None
    ) -> None:
        """A segment keeps the language of its commits. A prompt with no room is left to the next decoder."""
        self.settings, self.checks.tracker, self.terms, self._false_starts = settings, tracker, terms, {}
        used = sum(len(piece.tokens) for piece in self.committed)
        if prompt != self.prompt and used <= free_positions(self.recogniser, prompt) // 2:
            self.prompt, self._cached, self._is_prompted = prompt, None, True

    @property
    def safe_frames(self) -> int:
        used = sum(len(piece.tokens) for piece in self.committed) + len(self._draft)
        read = max(self._read_frames, self.committed[-1].last_frame if self.committed else 0)
        return cuts.safe_frames(free_positions(self.recogniser, self.prompt) - used, read)

    @property
    def ends_in_open_number(self) -> bool:
        tokens, _ = tokens_and_frames(self.committed[self._earlier_pieces :])
        pieces = split_pieces(self.recogniser.tokenizer, tokens + self._draft[:-1])
        return ends_in_open_number(pieces, self._read_language)

    @property
    def last_word(self) -> LastWord | None:
        """Of the segment, as the last step read it."""
        return self._last_word if self.language or self.partial else None

    @property
    def _is_astray(self) -> bool:
        """The last two words are doubtful, and so is every guess after them."""
        written = [piece.confidence for piece in self.committed if piece.confidence is not None]
        odds = [*written[-2:], *(word.probability for word in self.pending)]
        return all(each < _LIKELY_WORD for each in odds)

    def carry_on(self, cut: "SegmentDecoder", carried: list[CommittedPiece]) -> None:
        self.committed, self._text_language = carried, cut._text_language
        self.language = cut.language if self.checks.tracker.trusts(cut.language) else None
        self._earlier_pieces = max(len(carried) - (len(cut.committed) - cut._earlier_pieces), 0)

    def end_segment(self, frames: int) -> None:
        if not self.language:  # its sound has no text, and the decoder would look for some
            self._start_afresh(frames)
        self._owes_capital = bool(self.committed) and ends_sentence(self.committed[-1].text)
        if self.settings.endpoint_ms < _SENTENCE_PAUSE_MS and not self.settings.turns:
            # So short a pause may lie within a sentence, and the decoder would trust its own full stop.
            while (
                self.committed and not self.committed[-1].is_word and ends_sentence(self.committed[-1].text)
            ):
                self.committed.pop()
        self.language, self._earlier_pieces, self._draft, self.pending = None, len(self.committed), [], []

    def _start_afresh(self, frame: int) -> None:
        self.committed, self._earlier_pieces, self._draft, self.pending = [], 0, [], []
        self.read_from, self._cached, self._false_starts = frame, None, {}

    def _unread_from(self, heard: AudioContext) -> int:
        return max(self.committed[-1].last_frame + 1, heard.first_frame)

    def language_end(self, heard: AudioContext, phrase: int, mel: Mel) -> Passes[int | None]:
        """The frame at which the text's language ends, if the phrase from that frame on is not in it."""
        language = self._text_language
        if not (
            self.committed and language and (yield from self.checks.has_ended(language, heard, phrase, mel))
        ):
            return None
        last = next((piece.last_frame for piece in reversed(self.committed) if piece.is_word), 0)
        end = max(phrase, last + 1) if self.language else phrase
        return end if end < heard.frames else None

    def step(
        self, heard: AudioContext, *, final: bool, cutting: bool = False, mel: Mel | None = None
    ) -> Passes[list[CommittedPiece]]:
        """What this step commits. A `final` one ends the segment; after a `cutting` one speech goes on."""
        # Sound that has given no guess yet is not worth hearing twice.
        fresh = yield from self._step(heard, final, cutting, mel if final or self.partial else None)
        if self.committed and (not self.pending or self._is_astray):
            # Text that has gone astray keeps the decoder from the speech that follows, so it is forgotten.
            read = self._unread_from(heard)
            unread = heard.voiced_between(read + TOKEN_FRAMES)
            if (final and not self.language) or unread >= (_STUCK_FRAMES_AT_END if final else _STUCK_FRAMES):
                self._start_afresh(read)
                fresh += yield from self._step(heard, final, cutting)
        return fresh

    def finish(self, heard: AudioContext) -> Passes[list[CommittedPiece]]:
        """The rest of the text, for less audio than earlier steps had."""
        if self.read_from >= heard.frames:
            return []
        return (yield from self._step(heard, final=True, cutting=False))

    def guess(self, heard: AudioContext) -> Passes[str]:
        """A partial, with nothing committed. It is empty while the language is anyone's guess."""
        start, language, is_sure = yield from self.checks.judge(self.language, heard, final=False)
        if start and (
            is_vetoed(start, heard) or not (is_sure or start.languages[language] >= _LIKELY_LANGUAGE)
        ):
            return ""
        proposal = yield from self._decode(language, heard, final=False, prompted=False)
        if not _is_speech(proposal, start, heard):
            return ""
        # A full stop would only mark where the audio is cut off.
        return "".join(
            piece.text for piece in proposal.pieces if any(piece.start < word.stop for word in proposal.words)
        )

    def _step(
        self, heard: AudioContext, final: bool, cutting: bool, mel: Mel | None = None
    ) -> Passes[list[CommittedPiece]]:
        start, language, is_sure = yield from self.checks.judge(self.language, heard, final, mel)
        if start and is_vetoed(start, heard):
            self.partial, self._draft, self.pending, self._read_frames = "", [], [], heard.frames
            return []
        if self._earlier_pieces and language != self._text_language and is_sure:
            self._start_afresh(heard.first_frame)
        proposal = yield from self._propose(language, start, heard, final)
        if not proposal.committed and splits_word(self.committed, proposal.pieces):
            self._start_afresh(min(self._unread_from(heard), heard.frames - 1))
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
            self.language = self._text_language = language
            self.checks.tracker.confirm(language, start, heard.voiced_frames)
        self.committed += fresh
        self._owes_capital &= not confidences
        self.partial = "".join(piece.text for piece in proposal.pieces if piece.stop > tokens)
        self._draft, self.pending = proposal.hypothesis.draft(tokens), proposal.candidates[len(confidences) :]
        return fresh

    def _propose(
        self, language: str, start: StartTokenProbs | None, heard: AudioContext, final: bool
    ) -> Passes[Proposal]:
        """A prompt can make text of a noise and nothing of speech, so first words must earn it."""
        if self.committed or not self.prompt:
            return (yield from self._decode(language, heard, final, prompted=self._is_prompted))
        if heard.voice_certainty >= CERTAIN_VOICE:
            proposal = yield from self._decode(language, heard, final, prompted=True)
            is_overdue = final or heard.voiced_frames >= _MUTE_FRAMES
            if not is_overdue or (proposal.words and _is_speech(proposal, start, heard)):
                return proposal
        return (yield from self._decode(language, heard, final, prompted=False))

    def _decode(self, language: str, heard: AudioContext, final: bool, *, prompted: bool) -> Passes[Proposal]:
        tokenizer = self.recogniser.tokenizer
        heard = replace(heard, first_frame=max(heard.first_frame, self.read_from))
        start_tokens = tokenizer.prefix(language, self.prompt if prompted else [])
        tokens, frames = tokens_and_frames(self.committed)
        length = len(start_tokens) + len(tokens)
        cached = max(length - _RECOMPUTED_TOKENS, 0) if self._cached == (language, prompted) and tokens else 0
        room = self.recogniser.engine.dimensions.decoder.positions - length
        limit = min(room, most_tokens(heard.frames - max([heard.first_frame, *frames[-1:]])))
        prefix = Prefix(
            self.text, self.audio, start_tokens, tokens, frames, cached, frames_before(self.read_from)
        )
        rules = live_rules(tokenizer, final)
        claimable = heard if self.settings.vad else replace(heard, voiced=np.ones_like(heard.voiced))
        rules = replace(rules, stops=[OutOfVoice(tokenizer, tokens, frames, claimable), *rules.stops])
        hypothesis = yield from greedy_with_terms(
            self.terms, rules, prefix, heard, limit, self._draft, final=final, false_starts=self._false_starts
        )
        self._is_prompted, self._cached, self._read_frames = prompted, (language, prompted), heard.frames
        self._read_language = language
        own = self.committed[self._earlier_pieces :]
        wording = Wording.of(self.terms, self.settings.numerals, language, self.settings.script)
        wording = replace(wording, capital=self._owes_capital)
        proposal = Proposal(tokenizer, hypothesis, own, self.pending, heard.earliest_word_frame, wording)
        self._last_word = last_word(prefix, proposal) if heard.is_at_pause and self.settings.turns else None
        return proposal


def _is_speech(proposal: Proposal, start: StartTokenProbs | None, heard: AudioContext) -> bool:
    """Only a segment that has no language yet is in doubt."""
    return not start or is_speech(start, proposal.hypothesis.rows, heard)
