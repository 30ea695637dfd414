"""Everything that live decoding shares between streams."""

from dataclasses import dataclass, field

from ced.decoding.commit.candidates import CommitPolicy
from ced.decoding.turns.head import TurnPolicy
from ced.engine.protocol import Engine
from ced.engine.speaker_model import SpeakerModel
from ced.text.tokenizer import Tokenizer


@dataclass(frozen=True)
class Recogniser:
    engine: Engine
    tokenizer: Tokenizer
    policy: CommitPolicy
    turn_policy: TurnPolicy
    speaker_model: SpeakerModel = field(default_factory=SpeakerModel)
