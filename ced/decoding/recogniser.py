"""The parts of a model that all its live streams share."""

from dataclasses import dataclass

from ced.decoding.commit import CommitPolicy
from ced.decoding.heads import SpeechPolicy, TurnPolicy
from ced.engine.protocol import Engine
from ced.engine.speaker_model import SpeakerModel
from ced.text.tokenizer import Tokenizer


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
