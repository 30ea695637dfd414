"""Everything that live decoding shares between streams."""

from dataclasses import dataclass

from ced.decoding.commit.candidates import CommitPolicy
from ced.decoding.commit.head import CommitHead
from ced.decoding.commit.margins import MarginRule
from ced.engine.loading import Loaded
from ced.engine.protocol import Engine
from ced.text.tokenizer import Tokenizer


@dataclass(frozen=True)
class Recogniser:
    engine: Engine
    tokenizer: Tokenizer
    policy: CommitPolicy

    @classmethod
    def of(cls, loaded: Loaded, tokenizer: Tokenizer) -> "Recogniser":
        return cls(
            loaded.engine, tokenizer, CommitHead(loaded.commit_head) if loaded.commit_head else MarginRule()
        )
