"""From a float32 network on the CPU to a fused engine's bundle."""

from ced.engine.fused.bundle import Bundle
from ced.engine.fused.padding import pad_heads, with_padded_heads
from ced.engine.fused.stacks import decoder_graph, encoder_graph, logits_graph
from ced.whisper.dimensions import AlignmentHeads
from ced.whisper.network import Network
from ced.whisper.silence import Silence

_STREAM_COUNTS = (1, 2, 4)  # each has its graphs. A larger batch takes several runs.


def build_bundle(
    network: Network, heads: AlignmentHeads, silence: Silence | None, full_range: bool = False
) -> Bundle:
    network = with_padded_heads(network)
    bundle = Bundle({}, {"tokens": network.decoder.tokens.half().numpy()})
    bundle.graphs["logits", 1] = logits_graph(network.decoder, full_range)
    for streams in _STREAM_COUNTS:
        graphs = bundle.graphs if streams == 1 else bundle.outlines
        graphs["encoder", streams] = encoder_graph(network, silence is not None, full_range, streams)
        graphs["decoder", streams] = decoder_graph(network.decoder, heads, full_range, streams)
    for side in ("encoder", "decoder"):
        bundle.arrays[f"{side}_positions"] = getattr(network, side).positions.numpy()
        if memory := getattr(silence, side, None):
            slots = pad_heads(memory.keys_values, getattr(network.dimensions, side))
            bundle.arrays[f"{side}_memory"] = slots.half().numpy()
            frames = memory.frames
            bundle.facts[f"{side}_memory"] = [frames.start, frames.stop, frames.step, memory.bias]
    return bundle
