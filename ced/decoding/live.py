"""The live decoder. Each step decodes on from the context window's text, and applies the commit rule.

The usual way through a step is short: `step` calls `_decode_and_commit`, which gets a `Proposal` from
`_decode` and asks the `CommitRule` how much of it to commit.

Most of the other code is there because earlier text, which usually helps, can also mislead Whisper. That code
notices when this has happened, and decodes again with less of the text. docs/decoding.md lists the cases.
"""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from ced.audio.mel import Mel
from ced.decoding.alignment import REACH_FRAMES, Alignment, most_tokens
from ced.decoding.commit import Candidate, CommitPolicy, CommitRule, Proposal, Wording, joined_to, splits_word
from ced.decoding.digits import likelier_in_words
from ced.decoding.greedy import greedy
from ced.decoding.heads import LastWord, SpeechPolicy, TurnPolicy, last_word
from ced.decoding.keyterms import ANSWER_FRAMES, FalseStarts, KeyTerms, greedy_with_terms
from ced.decoding.language import LanguageChecks, LanguageTracker, StartTokenProbs
from ced.decoding.records import CERTAIN_VOICE, AudioContext, CommittedPiece, Work, tokens_and_frames
from ced.decoding.window import ContextWindow, earliest_restart, safe_frames
from ced.engine.protocol import Engine
from ced.engine.speaker_model import SpeakerModel
from ced.settings import StreamSettings
from ced.text.numerals import dictated_digits, may_be_number
from ced.text.tokenizer import Tokenizer
from ced.text.words import Piece, split_pieces

# With `vad` off, the voice detector's figures are raised to these. The speech head then goes by the text.
_NEUTRAL_CERTAINTY, _NEUTRAL_STEADINESS = 0.9, 0.75
_PREVIEW_LANGUAGE_PROBABILITY = 0.7  # a preview is shown only if its language is at least this likely
_SENTENCE_PAUSE_MS = 600  # with a shorter `endpoint_ms`, segments may end in mid-sentence
_MOST_RECOVERIES = 6  # in one step
_LEAST_OPEN_DIGITS = 3  # a loop that ends in this many digits is taken for part of a longer number

# These lengths count only voiced frames.
_MUTE_FRAMES = 45  # if this much speech gives no text with the prompt, it is decoded without the prompt
# The decoder has stalled if it proposes no word for this much speech after its last word. A final step is
# the last chance, so there it takes less.
_STALL_FRAMES, _STALL_FRAMES_AT_END = 70, 25
_LEAST_WORD_FRAMES = 8  # less speech than this is not worth decoding after a recovery
_DIGIT_FRAMES = 12  # about how long a digit takes to say


@dataclass(frozen=True)
class Recogniser:
    """The weights that all live streams share.

    The three policies are normally the heads in `heads.py`. Training replaces one to collect its examples.
    """

    engine: Engine
    tokenizer: Tokenizer
    policy: CommitPolicy
    turn_policy: TurnPolicy
    speech_policy: SpeechPolicy
    speaker_model: SpeakerModel

    @property
    def translates(self) -> bool:
        """Whether the checkpoint can translate into English."""
        sizes, has_task = self.engine.dimensions, self.tokenizer.multilingual and self.tokenizer.translate
        # A decoder that was cut down, as in turbo and Distil-Whisper, was trained again on transcripts alone.
        return bool(has_task) and 2 * sizes.decoder.layers > sizes.encoder.layers


@dataclass
class LiveDecoder:
    """Decodes the segments of one context window.

    Its state refers to frames by number. A rollover or an emptied window changes those numbers, so the
    transcriber then makes a new decoder.
    """

    recogniser: Recogniser
    window: ContextWindow
    settings: StreamSettings
    checks: LanguageChecks
    terms: KeyTerms | None = None

    language: str | None = None  # None while it is being detected. A segment's first commit fixes it
    # If a recovery had to commit a number before its end: the digits so far, which the next ones continue.
    open_number: str = ""
    _false_starts: FalseStarts = field(default_factory=dict)  # the key terms that need not be tried again

    # What the latest step left uncommitted, in three forms.
    pending: list[Candidate] = field(default_factory=list)  # its words, to see whether they stay the same
    partial: str = ""  # its text, to show
    _draft: list[int] = field(default_factory=list)  # its tokens, for speculative decoding

    # What the latest call of `_decode` used and found.
    _is_prompted: bool = True  # once the window has text, the segment's later steps keep to this
    _decoded_frames: int = 0
    _decoded_language: str = ""
    _is_looping: bool = False  # decoding stopped because the text ends in too many copies of the same tokens
    _last_word: LastWord | None = None

    def adopt(
        self, settings: StreamSettings, tracker: LanguageTracker, prompt: list[int], terms: KeyTerms | None
    ) -> None:
        """Takes new settings. The open segment keeps its language. A long prompt may wait for a rollover."""
        self.settings, self.checks.tracker, self.terms, self._false_starts = settings, tracker, terms, {}
        self._is_prompted |= self.window.adopt_prompt(prompt)

    @property
    def text_language(self) -> str | None:
        """The language of the segment's commits. This is known even if a rollover has unset `language`."""
        return self.language or (self.window.language if self.window.segment_pieces else None)

    @property
    def safe_frames(self) -> int:
        """The frame up to which the text of any speech is sure to fit into the decoder's positions."""
        decoded = max(self._decoded_frames, self.window.last_text_frame)
        return safe_frames(self.window.free_positions - len(self._draft), decoded)

    @property
    def last_word(self) -> LastWord | None:
        """The segment's last word, for the turn head. It is known only at a pause, and with `turns` on."""
        return self._last_word if self.language or self.partial else None

    def segment_text(self) -> tuple[list[Piece], str]:
        tokenizer = self.recogniser.tokenizer
        committed, _ = tokens_and_frames(self.window.segment_pieces)
        uncommitted = self._draft[:-1]  # a draft's last token is only a guess
        tokens = tokenizer.encode(self.open_number) + committed + uncommitted
        return split_pieces(tokenizer, tokens), self._decoded_language

    def step(
        self, context: AudioContext, *, final: bool, rolls_over: bool = False, mel: Mel | None = None
    ) -> Work[list[CommittedPiece]]:
        """Decodes the window's audio so far, and returns the newly committed text.

        A `final` step ends the segment, and commits everything. `rolls_over` says that the window will roll
        over after this step. `mel` lets a segment whose language is in doubt be encoded again by itself.
        """
        # A sound with no partial text may be a noise, which is not worth encoding again.
        mel = mel if final or self.partial else None
        committed = yield from self._decode_and_commit(context, final, rolls_over, mel)
        for _ in range(_MOST_RECOVERIES):
            is_stuck = self._is_looping or self._has_stalled(self.pending, context, final)
            if not (self.window.pieces and is_stuck):
                break
            # A recovery: the text keeps the decoder from going on, so the rest is decoded without that text.
            text_end = self._text_end(context)
            self._start_afresh(min(text_end, context.frames - 1), forgets=True)
            if context.voiced_between(text_end) >= _LEAST_WORD_FRAMES:
                committed += yield from self._decode_and_commit(context, final, rolls_over)
        return committed

    def end_segment(self) -> None:
        keeps_full_stop = self.settings.endpoint_ms >= _SENTENCE_PAUSE_MS or self.settings.turns
        self.window.end_segment(keeps_full_stop)
        self.language, self.open_number, self._is_prompted = None, "", True
        self._draft, self.pending = [], []

    def preview(self, context: AudioContext) -> Work[str]:
        """Returns an early partial, and commits nothing. The partial is empty unless a language is likely."""
        start_probs, language, is_sure = yield from self.checks.judge(self.language, context, final=False)
        if start_probs and not (is_sure or start_probs.languages[language] >= _PREVIEW_LANGUAGE_PROBABILITY):
            return ""
        proposal = yield from self._decode(language, context, final=False, prompted=False)
        if not (proposal.words and self._is_speech(proposal, start_probs, context)):
            return ""
        # Punctuation after the last word would only mark where the audio is cut off.
        return "".join(piece.text for piece in proposal.pieces if piece.start < proposal.words[-1].stop)

    def language_change(self, context: AudioContext, phrase_frame: int, mel: Mel) -> Work[int | None]:
        """Checks the phrase that begins at that frame. If its language differs, returns where to cut."""
        follows_text = self.window.pieces and (self.language or phrase_frame == context.first_frame)
        language = self.window.language if follows_text else None
        if not (yield from self.checks.has_ended(language, context, phrase_frame, mel)):
            return None
        word = self.window.last_word
        cut = max(phrase_frame, word.last_frame + 1) if word else phrase_frame
        return cut if cut < context.frames else None

    def finish(self, context: AudioContext) -> Work[list[CommittedPiece]]:
        """Commits all the text before a change of language. `context` has been cut short at that change."""
        if self.window.first_frame >= context.frames:
            return []
        return (yield from self._decode_and_commit(context, final=True, rolls_over=False))

    def _decode_and_commit(
        self, context: AudioContext, final: bool, rolls_over: bool, mel: Mel | None = None
    ) -> Work[list[CommittedPiece]]:
        # `start_probs` is None once the segment's first commit has fixed it.
        start_probs, language, is_sure = yield from self.checks.judge(self.language, context, final, mel)
        self._is_looping = False
        if self.window.has_only_earlier_segments and language != self.window.language and is_sure:
            self._start_afresh(context.first_frame)  # text in another language would make Whisper translate

        proposal = yield from self._propose(language, start_probs, context, final)
        if self._is_misled(proposal, context, final):
            self._start_afresh(min(self._text_end(context), context.frames - 1))
            proposal = yield from self._propose(language, start_probs, context, final)
        if self._is_better_alone(proposal, context, language, final):
            self._start_afresh(max(context.first_frame, self.window.first_frame), forgets=True)
            proposal = yield from self._propose(language, start_probs, context, final)
        if not self._is_speech(proposal, start_probs, context):
            self.partial, self._draft, self.pending = "", proposal.hypothesis.draft(0), []
            self._is_looping = False
            return []

        # Everything must be committed now if a rollover is about to drop the audio of an uncommitted word.
        kept_from = earliest_restart(context.frames)
        if rolls_over and any(word.first_frame < kept_from for word in proposal.candidates):
            final = is_sure = True
        # The same holds before a recovery, which will leave this text behind.
        self._is_looping &= is_sure
        final |= self._is_looping or self._has_stalled(proposal.candidates, context, final)

        rule = CommitRule(self.recogniser.policy, self.settings.commit_risk)
        tokens, confidences = rule.decide(
            proposal, context, is_sure=is_sure, final=final, rolls_over=rolls_over
        )
        if self._is_looping and self.settings.numerals and (digits := _last_digits(proposal)):
            self.open_number += digits
            tokens = min(tokens, proposal.words[-1].stop)  # punctuation would split the number in two
        elif confidences:
            self.open_number = ""
        committed = proposal.take(tokens, confidences)
        if committed and start_probs:
            self.language = language
            self.checks.confirm()
        self.window.add(committed, language)
        self.partial = "".join(piece.text for piece in proposal.pieces if piece.stop > tokens)
        self._draft, self.pending = proposal.hypothesis.draft(tokens), proposal.candidates[len(confidences) :]
        return committed

    def _propose(
        self, language: str, start_probs: StartTokenProbs | None, context: AudioContext, final: bool
    ) -> Work[Proposal]:
        """Decodes with the prompt if that is safe, and otherwise without it.

        A prompt can turn a noise into words, or make Whisper skip speech. The choice is made for a window's
        first words, and the rest of that segment keeps to it.
        """
        if self.window.pieces or not self.window.has_prompt(language):
            return (yield from self._decode(language, context, final, prompted=self._is_prompted))
        if context.voice_certainty >= CERTAIN_VOICE:
            proposal = yield from self._decode(language, context, final, prompted=True)
            is_speech = self._is_speech(proposal, start_probs, context)
            is_mute = not is_speech and (final or context.voiced_frames >= _MUTE_FRAMES)
            if not (is_mute or splits_word(self.window.memory.pieces, proposal.pieces)):
                return proposal
        return (yield from self._decode(language, context, final, prompted=False))

    def _decode(self, language: str, context: AudioContext, final: bool, *, prompted: bool) -> Work[Proposal]:
        window, settings = self.window, self.settings
        engine, tokenizer = self.recogniser.engine, self.recogniser.tokenizer
        context = replace(context, first_frame=max(context.first_frame, window.first_frame))
        yield from window.encode_kept_audio(context.frames)

        most = most_tokens(context.frames - max(context.first_frame, window.last_text_frame))
        prefix = window.prefix(language, most, prompted=prompted)
        most = min(most, engine.dimensions.decoder.positions - len(prefix))
        voice = self._with_vad_setting(context)
        alignment = Alignment(tokenizer, prefix.tokens, prefix.frames, voice, final=final)
        search = alignment.rules, prefix, context, most, self._draft
        if self.terms:
            job = greedy_with_terms(self.terms, *search, final=final, false_starts=self._false_starts)
        else:
            job = greedy(*search)
        hypothesis = alignment.trimmed((yield from job))
        self._is_looping = alignment.stopped_at_loop
        if final and settings.numerals and language == "en":
            in_words = yield from likelier_in_words(engine, tokenizer, hypothesis, prefix, voice, most)
            if in_words:
                hypothesis, self._is_looping = in_words, False
        self._is_prompted, self._decoded_frames, self._decoded_language = prompted, context.frames, language

        wording = Wording.of(self.terms, settings.numerals, language, settings.script)
        if window.forgotten_text:
            fit = partial(joined_to, window.forgotten_text, tokenizer)
            wording = replace(wording, fit_first_word=fit, continues_number=bool(self.open_number))
        proposal = Proposal(
            tokenizer, hypothesis, window.segment_pieces, self.pending, context.earliest_word_frame, wording
        )
        self._last_word = last_word(prefix, proposal) if context.is_at_pause and settings.turns else None
        return proposal

    def _is_speech(
        self, proposal: Proposal, start_probs: StartTokenProbs | None, context: AudioContext
    ) -> bool:
        """Whether the sound is speech. The speech head judges each segment until its first commit."""
        if start_probs is None:
            return True
        if not proposal.words:
            return bool(proposal.committed)
        voice = self._with_vad_setting(context)
        return self.recogniser.speech_policy.accepts(start_probs, proposal.hypothesis.rows, voice)

    def _with_vad_setting(self, context: AudioContext) -> AudioContext:
        """With `vad` off, all the audio counts as voiced, and the detector's doubts are ignored."""
        if self.settings.vad:
            return context
        return replace(
            context,
            voiced=np.ones_like(context.voiced),
            voice_certainty=max(context.voice_certainty, _NEUTRAL_CERTAINTY),
            voice_steadiness=max(context.voice_steadiness, _NEUTRAL_STEADINESS),
        )

    def _is_misled(self, proposal: Proposal, context: AudioContext, final: bool) -> bool:
        """Whether earlier segments' text has made this segment begin inside a word, or give no words."""
        if proposal.committed or not self.window.pieces:
            return False
        is_mute = final and not proposal.words and context.voice_certainty >= CERTAIN_VOICE
        return is_mute or splits_word(self.window.pieces, proposal.pieces)

    def _is_better_alone(self, proposal: Proposal, context: AudioContext, language: str, final: bool) -> bool:
        """Whether this segment is a number or a short answer that should be decoded with no earlier text.

        Earlier turns make Whisper mishear a dictated number, and skip or double an answer that is like them.
        """
        if proposal.committed or not (self.window.pieces or self.window.memory.pieces):
            return False
        if self.settings.numerals and dictated_digits(proposal.pieces, language):
            return True
        if not (self.terms or self.settings.numerals) or context.voiced_frames > ANSWER_FRAMES:
            return False
        pieces = split_pieces(self.recogniser.tokenizer, proposal.hypothesis.tokens)
        if not (words := [piece for piece in pieces if piece.is_word]):  # the answer may have been skipped
            return final and bool(self.window.pieces)
        term_starts = {term.start for term in proposal.terms}
        are_answers = all(word.start in term_starts or may_be_number(word, language) for word in words)
        return len(words) > 1 and are_answers and (final or context.is_at_pause)  # it may have been doubled

    def _has_stalled(self, words: list[Candidate], context: AudioContext, final: bool) -> bool:
        """Whether much speech follows the committed text, and yet the decoder proposes no `words` for it."""
        if words or not self.window.pieces:
            return False
        undecoded = context.voiced_between(self._text_end(context) + REACH_FRAMES)
        if self.settings.numerals and (last := self.window.last_word):
            # One token may hold three digits, and its attention rests on the first of them.
            digits = sum(map(str.isdecimal, self.recogniser.tokenizer.decode(last.tokens[-1:])))
            undecoded -= _DIGIT_FRAMES * digits
        return undecoded >= (_STALL_FRAMES_AT_END if final else _STALL_FRAMES)

    def _text_end(self, context: AudioContext) -> int:
        """The frame at which the audio of the committed text ends.

        That is the first pause after the last word, if there is one nearby. Otherwise it is the end of the
        word's punctuation, but within limits, since the attention of punctuation may be on the next word.
        """
        end = word.last_frame + 1 if (word := self.window.last_word) else 0
        pauses = np.flatnonzero(~context.voiced[: context.frames][end : end + REACH_FRAMES + 1])
        tail = int(pauses[0]) if len(pauses) else min(self.window.last_text_frame + 1 - end, REACH_FRAMES)
        return max(end + tail, context.first_frame)

    def _start_afresh(self, frame: int, *, forgets: bool = False) -> None:
        """Decodes only from that frame on. The text so far becomes the prompt, unless this `forgets` it."""
        if forgets:
            self.window.recover(frame)
        else:
            self.window.start_at(frame)
        self._draft, self.pending, self._false_starts, self._is_looping = [], [], {}, False


def _last_digits(proposal: Proposal) -> str:
    word = proposal.words[-1].text.strip() if proposal.words else ""
    return word if word.isdecimal() and len(word) >= _LEAST_OPEN_DIGITS else ""
