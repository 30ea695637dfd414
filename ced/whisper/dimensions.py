"""A checkpoint's sizes."""

from dataclasses import dataclass

# For each decoder layer, the cross-attention heads that look at where in the audio a token was said.
AlignmentHeads = dict[int, list[int]]


@dataclass(frozen=True)
class TransformerConfig:
    layers: int
    heads: int
    width: int
    hidden: int  # the inner width of a feed-forward layer
    positions: int  # the most frames or tokens that it can take


@dataclass(frozen=True)
class Dimensions:
    mels: int
    vocabulary: int
    encoder: TransformerConfig
    decoder: TransformerConfig
