"""Decodes a dictated number a second time, as words.

Whisper writes a fluently spoken number best in figures. When the digits come one by one, it tends to repeat
or skip figures, but not words. So a long number is decoded both ways, and the likelier hypothesis is kept.
"""

import math
import re
from dataclasses import replace

import numpy as np

from ced.decoding.alignment import Alignment
from ced.decoding.commit import PAUSE_FRAMES
from ced.decoding.greedy import Prefix, greedy
from ced.decoding.keyterms import DIGIT_WORDS
from ced.decoding.records import AudioContext, Hypothesis
from ced.engine.batching import Passes
from ced.engine.protocol import Engine, TokenRequest
from ced.text.numerals import dictated_digits
from ced.text.tokenizer import Tokenizer
from ced.text.words import split_pieces

_PROMPT = " Three, oh, seven, nine, zero, one."  # Whisper copies this style
# Words tend to lose a digit that is said twice quickly. So if the figures came in groups, which shows fluent
# speech, the words must beat them by this much log-probability.
_FLUENT_LEAD = 1.0


def likelier_in_words(
    engine: Engine,
    tokenizer: Tokenizer,
    figures: Hypothesis,
    prefix: Prefix,
    context: AudioContext,
    max_tokens: int,
) -> Passes[Hypothesis | None]:
    """Takes the final hypothesis of an English segment. Returns a likelier one in words, or None."""
    if not (digits := dictated_digits(split_pieces(tokenizer, figures.tokens), "en")):
        return None
    prompted = replace(prefix, start_tokens=tokenizer.prefix("en", tokenizer.encode(_PROMPT)), cached=0)
    positions = engine.dimensions.decoder.positions
    if len(prompted) + max_tokens > positions:
        return None
    spelled = ", ".join(DIGIT_WORDS[int(digit)] for digit in digits)
    draft = tokenizer.encode(f" {spelled if prefix.tokens else spelled.capitalize()}.")
    # The more silence Whisper hears after the last digit, the likelier it is to add another digit.
    last_voiced = int(np.flatnonzero(context.voiced).max(initial=0))
    cut = context.until(min(last_voiced + PAUSE_FRAMES, context.frames))
    alignment = Alignment(tokenizer, prefix.tokens, prefix.frames, cut, final=True)
    prompted = replace(prompted, text=engine.text_cache(positions))
    words = alignment.trimmed((yield from greedy(alignment.rules, prompted, cut, max_tokens, draft)))

    # A hypothesis that was stopped short would win just by having fewer tokens.
    is_whole = words.ending.token == tokenizer.end_of_text and not alignment.stopped_at_loop
    is_number = dictated_digits(split_pieces(tokenizer, words.tokens), "en")
    is_fluent = any(re.search(r"\d\d", tokenizer.decode([token])) for token in figures.tokens)
    lead = _log_probability(tokenizer, words) - _log_probability(tokenizer, figures)
    if not (is_whole and is_number and lead > (_FLUENT_LEAD if is_fluent else 0)):
        return None
    # The next segment may decode on from the stream's text cache, so the words must replace the figures.
    yield [
        TokenRequest(prefix.text, prefix.audio, context.frames, words.tokens, len(prefix), 1, prefix.skipped)
    ]
    return words


def _log_probability(tokenizer: Tokenizer, hypothesis: Hypothesis) -> float:
    """Punctuation is left out, since one mark would do as well as another."""
    spoken = (step for step in hypothesis.steps if tokenizer.decode([step.token]).strip().isalnum())
    return sum(math.log(step.probability + 1e-9) for step in spoken)
