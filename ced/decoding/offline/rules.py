"""Which tokens may come next in a transcript with timestamps.

Such a transcript is a run of phrases, each `<start> text <end>`. A last `<start>` with nothing behind it says
that a phrase begins there and runs past the window.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from ced.audio.units import FRAMES_PER_SECOND
from ced.text.tokenizer import Tokenizer

_LATEST_FIRST_FRAME = FRAMES_PER_SECOND  # left free, the model sometimes jumps over the opening words


def next_log_probs(tokenizer: Tokenizer, tokens: Sequence[int], logits: Tensor) -> Tensor:
    """The distribution of the token after `tokens`, with -inf for those that the format rules out."""
    zero = tokenizer.first_timestamp
    logits = logits.to("cpu", copy=True)
    logits[torch.from_numpy(tokenizer.suppressed)] = -torch.inf
    logits[tokenizer.end_of_text + 1 : zero] = -torch.inf
    timestamps = [token for token in tokens if token >= zero]
    if not tokens:
        logits[:zero] = logits[zero + _LATEST_FIRST_FRAME + 1 :] = -torch.inf
    elif tokens[-1] < zero:  # inside a phrase, which must last at least a frame
        logits[zero : timestamps[-1] + 1] = -torch.inf
    elif len(timestamps) % 2:  # a phrase has just opened
        logits[zero:] = -torch.inf
    else:  # a phrase has just closed
        logits[: tokenizer.end_of_text] = logits[zero : timestamps[-1]] = -torch.inf
    # The chance of a timestamp is spread over neighbouring frames, so they compete with text as one.
    if logits[zero:].logsumexp(0) > logits[:zero].max():
        logits[:zero] = -torch.inf
    return logits.log_softmax(0)
