"""The commit rule: whole words from the front of a proposal, for as long as the policy trusts them."""

from collections.abc import Sequence
from dataclasses import dataclass

from ced.decoding.commit.candidates import Candidate, CommitPolicy, Proposal
from ced.decoding.records import AudioContext
from ced.settings import StreamSettings
from ced.text.scripts import is_spoken_symbol
from ced.text.words import Piece

PAUSE_FRAMES = 15
_RISK_AT_PAUSE = 0.2
_VOICE_TAIL_FRAMES = 14  # that the detector may hear past a word's end
_ECHO_FRAMES = 12
_ECHO_PATIENCE_FRAMES = 50


@dataclass(frozen=True)
class CommitRule:
    policy: CommitPolicy
    settings: StreamSettings

    def decide(
        self, proposal: Proposal, heard: AudioContext, *, is_sure: bool, final: bool, cutting: bool
    ) -> tuple[int, list[float]]:
        """How many tokens to commit, and the confidence of each word among them.

        No word is committed until the language `is_sure`. A `final` step commits all, and one that is
        `cutting` its segment commits the last word's punctuation too.
        """
        words = proposal.words
        offered = proposal.candidates if final else before_echo(proposal, heard)
        risk = self.settings.commit_risk
        if _is_heard_out(proposal, heard):  # the decoder would merge a repeat that waits with the next one
            risk = 1.0 if [word.text for word in offered] == [_last_word(proposal)[0]] else _RISK_AT_PAUSE
        confidences = self.policy.settle(offered, heard, risk, final) if is_sure else []
        while confidences and not final and is_unfinished(proposal, len(confidences) - 1, heard):
            confidences.pop()
        count = len(confidences)
        if (final or cutting) and (count or proposal.committed):
            if count < len(words):
                return words[count].start, confidences
            if final or _has_paused(heard):
                return len(proposal.hypothesis.steps), confidences
        # Punctuation waits for the word after it, since Whisper ends any cut-off audio with a full stop.
        return words[count - 1].stop if count else 0, confidences


def before_echo(proposal: Proposal, heard: AudioContext) -> Sequence[Candidate]:
    """The decoder is sure of a repeat before it is said, so one must wait for audio of its own."""
    text, end = _last_word(proposal)
    for index, word in enumerate(proposal.candidates):
        age = heard.frames - word.last_frame
        if heard.is_at_pause:  # no word ends in the silence, whatever its attention says
            age = max(age, heard.voiced_between(end + _VOICE_TAIL_FRAMES))
        if (
            word.text == text
            and age < _ECHO_PATIENCE_FRAMES
            and min(word.last_frame - end, age) < _ECHO_FRAMES
        ):
            return proposal.candidates[:index]
        text, end = word.text, word.last_frame
    return proposal.candidates


def _last_word(proposal: Proposal) -> tuple[str, int]:
    """The committed one's text and last frame."""
    last = next((piece for piece in reversed(proposal.committed) if piece.is_word), None)
    return (last.text.strip().lower(), last.last_frame) if last else ("", 0)


def is_unfinished(proposal: Proposal, index: int, heard: AudioContext) -> bool:
    """A number may yet become "8%" or "8.5", and a sign is committed only with the word that follows it."""
    word = proposal.words[index]
    if _is_inside_term(proposal, word) or proposal.wording.may_change(
        proposal.pieces, word, _has_paused(heard)
    ):
        return True
    if word is proposal.words[-1] and heard.is_at_pause and not _is_heard_out(proposal, heard):
        return True  # its times are wrong, and the rest of its voice could give it again
    if any(piece.start == word.stop and is_spoken_symbol(piece.text[:1]) for piece in proposal.pieces):
        return True
    return word is proposal.words[-1] and word.text[-1].isdigit() and not _has_paused(heard)


def _is_heard_out(proposal: Proposal, heard: AudioContext) -> bool:
    """The words reach to a pause, so waiting would bring only silence."""
    last_frame = max((word.last_frame for word in proposal.candidates), default=0)
    return heard.is_at_pause and heard.voiced_between(last_frame) <= _VOICE_TAIL_FRAMES


def _is_inside_term(proposal: Proposal, word: Piece) -> bool:
    """A key term is committed whole."""
    owed = proposal.hypothesis.unfinished_term
    return (owed is not None and word.stop > owed) or any(word.stop in term[1:] for term in proposal.terms)


def _has_paused(heard: AudioContext) -> bool:
    return heard.is_at_pause or not heard.voiced_between(heard.frames - PAUSE_FRAMES)
