"""Asking the decoder for a segment's language: at its start, once it is long enough, and after each pause."""

from dataclasses import dataclass

import numpy as np

from ced.audio.mel import Mel
from ced.decoding.language import BINDING_FRAMES, PLAIN_SHARE, LanguageTracker, StartTokenProbs, start_logits
from ced.decoding.recogniser import Recogniser
from ced.decoding.records import AudioContext
from ced.decoding.timing import frames_before
from ced.engine.batching import Passes
from ced.engine.protocol import Cache, ChunkRequest

_GAP_FRAMES = 4  # what the voice detector leaves of a pause of 0.2 s
_LEAD_IN_FRAMES = 8
_CHECKED_FRAMES = 60
_REHEARD_FRAMES = 250
_FEWEST_VOICED_FRAMES = 10  # less is in no language


@dataclass
class LanguageChecks:
    recogniser: Recogniser
    text: Cache  # for the start token alone
    audio: Cache
    tracker: LanguageTracker
    _cleared_phrase: int = -1  # the first frame of one that was plainly in the text's language
    _confirmed_segment: int = -1  # and of one that the tracker has had enough of
    _is_doubtful: bool = False  # for this step

    def judge(
        self, language: str | None, heard: AudioContext, final: bool, mel: Mel | None = None
    ) -> Passes[tuple[StartTokenProbs | None, str, bool]]:
        """The language, and whether words may be committed in it. One that has commits stands.

        With `mel`, a first language that cannot wait, and is still in doubt, is also heard alone.
        """
        is_doubtful, self._is_doubtful = self._is_doubtful, False
        if not language:
            start = yield from self._start_token(self.audio, heard.frames, heard.first_frame)
            best, is_sure = self.tracker.judge(start, heard.voiced_frames, final)
            if is_sure and mel is not None and self.tracker.is_guessing(start):
                first = max(heard.first_frame, heard.frames - _REHEARD_FRAMES)
                alone = yield from self._heard_alone(mel[:, 2 * first :])
                best, _ = self.tracker.judge(start.joined(alone), heard.voiced_frames, final)
            return start, best, is_sure
        is_due = self._confirmed_segment != heard.first_frame and heard.voiced_frames >= BINDING_FRAMES
        if is_due and not self.tracker.trusts(language):
            start = yield from self._start_token(self.audio, heard.frames, heard.first_frame)
            self.tracker.confirm(language, start, heard.voiced_frames)
            self._confirmed_segment = heard.first_frame
        return None, language, final or not is_doubtful

    def has_ended(self, language: str, heard: AudioContext, phrase: int, mel: Mel) -> Passes[bool]:
        """Whether the phrase from that frame on is in another.

        States that have heard one language take others for it too, so a phrase in any doubt is heard alone.
        """
        if phrase <= self._cleared_phrase:
            return False
        start = yield from self._start_token(self.audio, heard.frames, phrase)
        if start.languages[language] < PLAIN_SHARE:
            start = yield from self._heard_alone(mel[:, 2 * phrase :])
        if start.languages[language] >= PLAIN_SHARE:
            self._cleared_phrase = phrase
        self._is_doubtful = self.tracker.doubts(language, start)
        return self.tracker.has_ended(language, start, int(heard.voiced[phrase:].sum()))

    def _heard_alone(self, mel: Mel) -> Passes[StartTokenProbs]:
        """As a short segment of its own, which is then forgotten."""
        engine, frames = self.recogniser.engine, (mel.shape[1] - 1) // 2
        capacity = 1 << frames.bit_length()  # an engine may keep a pool for each size
        [states] = engine.encode([ChunkRequest(engine.encoder_cache(capacity), mel, 0, frames, frames)])
        engine.commit(states, audio := engine.audio_cache(capacity), 0)
        return self._start_token(audio, frames, 0)

    def _start_token(self, audio: Cache, frames: int, first_frame: int) -> Passes[StartTokenProbs]:
        tokenizer = self.recogniser.tokenizer
        logits = yield from start_logits(tokenizer, self.text, audio, frames, frames_before(first_frame))
        return StartTokenProbs.from_logits(logits, tokenizer)


def new_phrase(heard: AudioContext) -> int | None:
    """The first frame of one that follows a pause, however short, until it has had a second of voice."""
    voiced = np.flatnonzero(heard.voiced[: heard.frames])
    for gap in np.flatnonzero(np.diff(voiced) > _GAP_FRAMES)[::-1]:
        spare_frames = len(voiced) - gap - 1 - _FEWEST_VOICED_FRAMES
        if 0 <= spare_frames < max(_CHECKED_FRAMES, heard.chunk) and voiced[gap + 1] >= heard.first_frame:
            follows_segment = voiced[gap] < heard.first_frame
            return (
                heard.first_frame
                if follows_segment
                else int(max(voiced[gap] + 1, voiced[gap + 1] - _LEAD_IN_FRAMES))
            )
    return None
