"""A checkpoint's sizes."""

from dataclasses import dataclass

AlignmentHeads = dict[int, list[int]]  # decoder layer -> its heads that follow the audio


@dataclass(frozen=True)
class TransformerConfig:
    layers: int
    heads: int
    width: int
    hidden: int
    positions: int


@dataclass(frozen=True)
class Dimensions:
    mels: int
    vocabulary: int
    encoder: TransformerConfig
    decoder: TransformerConfig
