"""A checkpoint's stock parts, for tests below the level of `ced.load`."""

from functools import cache
from typing import NamedTuple

import torch

from ced.audio.mel import window_mel
from ced.audio.units import WINDOW_FRAMES
from ced.engine.cache import Cache
from ced.engine.eager import AlignmentHeads, TokenRequest, decode_tokens, encode_window
from ced.text.tokenizer import Tokenizer
from ced.whisper.vocabulary import load_tokenizer
from ced.whisper.checkpoint import Checkpoint
from ced.whisper.network import Network


class Stock(NamedTuple):
    network: Network
    tokenizer: Tokenizer
    heads: AlignmentHeads

    def encode(self, samples):
        mel = window_mel(samples, self.network.dimensions.mels)
        return encode_window(self.network, torch.from_numpy(mel))

    def audio_cache(self, states, memory=None):
        audio = Cache(self.network.dimensions.decoder, WINDOW_FRAMES, states, memory)
        audio.write(slice(None), 0, self.network.decoder.project_audio(states))
        return audio

    def text_cache(self):
        stack = self.network.dimensions.decoder
        return Cache(stack, stack.positions, self.network.decoder.positions)

    def score(self, audio, tokens, frames=WINDOW_FRAMES):
        """Logits and alignment of every token, in one pass."""
        request = TokenRequest(self.text_cache(), audio, frames, tokens, 0, len(tokens))
        return decode_tokens(self.network, [request], self.heads)[0]


def load_stock(name):
    checkpoint = Checkpoint.open(name)
    return Stock(checkpoint.load_network(), load_tokenizer(checkpoint), checkpoint.alignment_heads())


@cache
def stock_tiny():
    """Shared by every test, so leave it as it is."""
    torch.set_num_threads(1)
    return load_stock("tiny")
