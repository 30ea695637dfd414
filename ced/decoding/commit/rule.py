"""The commit rule: whole words from the front of a proposal, for as long as the policy trusts them."""

from collections.abc import Sequence
from dataclasses import dataclass

from ced.decoding.commit.candidates import Candidate, CommitPolicy, Proposal
from ced.decoding.records import AudioContext
from ced.settings import StreamSettings
from ced.text.scripts import is_spoken_symbol

PAUSE_FRAMES = 15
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
        confidences = self.policy.settle(offered, heard, self.settings.commit_risk, final) if is_sure else []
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
    last = next((piece for piece in reversed(proposal.committed) if piece.is_word), None)
    text, end = (last.text.strip().lower(), last.last_frame) if last else ("", 0)
    for index, word in enumerate(proposal.candidates):
        age = heard.frames - word.last_frame
        if (
            word.text == text
            and age < _ECHO_PATIENCE_FRAMES
            and min(word.last_frame - end, age) < _ECHO_FRAMES
        ):
            return proposal.candidates[:index]
        text, end = word.text, word.last_frame
    return proposal.candidates


def is_unfinished(proposal: Proposal, index: int, heard: AudioContext) -> bool:
    """A number may yet become "8%" or "8.5", and a sign is committed only with the word that follows it."""
    word = proposal.words[index]
    if any(piece.start == word.stop and is_spoken_symbol(piece.text[:1]) for piece in proposal.pieces):
        return True
    return word is proposal.words[-1] and word.text[-1].isdigit() and not _has_paused(heard)


def _has_paused(heard: AudioContext) -> bool:
    return not heard.voiced_between(heard.frames - PAUSE_FRAMES)
