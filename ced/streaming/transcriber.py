"""A stream's decoder stage: from committed encoder states to events, across segments."""

from dataclasses import replace
from functools import cached_property

from ced.decoding import cuts
from ced.decoding.keyterms.trie import KeyTerms, key_terms
from ced.decoding.language import LanguageTracker
from ced.decoding.live import SegmentDecoder, free_positions
from ced.decoding.recogniser import Recogniser
from ced.engine.batching import Passes
from ced.engine.protocol import Cache, States
from ced.events import Configured, Event, SpeechStart
from ced.settings import StreamSettings
from ced.streaming.segmenter import MAX_SEGMENT_FRAMES
from ced.streaming.steps import Change, Chunk, End, Preview, Step, Verdict
from ced.streaming.turns import Turns
from ced.streaming.writer import EventWriter
from ced.text.prompts import prompt_tokens

_PREVIEW_POSITIONS = 48
_PROMPT_SHARE = 3  # at most a third of the decoder's positions go to the prompt


def _prompt(recogniser: Recogniser, settings: StreamSettings) -> list[int]:
    positions = recogniser.engine.dimensions.decoder.positions
    return prompt_tokens(recogniser.tokenizer, settings.prompt)[-positions // _PROMPT_SHARE :]


def first_safe_frames(recogniser: Recogniser, settings: StreamSettings) -> int:
    """Of a segment with no past."""
    return cuts.safe_frames(free_positions(recogniser, _prompt(recogniser, settings)))


class Transcriber:
    def __init__(self, recogniser: Recogniser, settings: StreamSettings) -> None:
        self._recogniser, self._settings = recogniser, settings
        self._tracker = LanguageTracker(settings.language)
        self._prompt = _prompt(recogniser, settings)
        self._caches: tuple[Cache, Cache, Cache] | None = None
        self._decoder: SegmentDecoder | None = None
        self._writer, self._turns = EventWriter(), Turns(recogniser)
        self.committed_seconds = 0.0
        self.verdict = Verdict(None, cuts.safe_frames(free_positions(recogniser, self._prompt)))  # the latest

    @cached_property
    def _terms(self) -> KeyTerms | None:
        """A long list takes a while to build, so that waits for a step's thread."""
        return key_terms(self._recogniser.tokenizer, self._settings.keyterms)

    def take(self, step: Step, states: States | None) -> Passes[list[Event]]:
        match step:
            case Chunk():
                events = yield from self._read(step, states)
                has_partial = bool(self._decoder and self._decoder.partial)
                return events + self._turns.follow(step, events, has_partial, self._settings)
            case Preview():
                return self._writer.partial(step, (yield from self._preview(step, states)))
            case SpeechStart():
                return self._writer.announce(step)
            case Change():
                self._adopt(step.settings)
                return [Configured(step.settings.chunk_ms, step.settings.look_ahead_ms, step.audio_time)]
            case End():
                return [self._writer.done(step.audio_time)]
        return [step]

    def _adopt(self, settings: StreamSettings) -> None:
        if settings.language != self._settings.language:
            self._tracker = LanguageTracker(settings.language)
        if settings.keyterms != self._settings.keyterms:
            self._terms = key_terms(self._recogniser.tokenizer, settings.keyterms)
        self._settings, self._prompt = settings, _prompt(self._recogniser, settings)
        if self._decoder:
            self._decoder.adopt(settings, self._tracker, self._prompt, self._terms)

    def _preview(self, preview: Preview, states: States) -> Passes[str]:
        engine, frames = self._recogniser.engine, preview.heard.frames
        caches = engine.text_cache(_PREVIEW_POSITIONS), engine.text_cache(1), engine.audio_cache(frames)
        decoder = SegmentDecoder(self._recogniser, self._settings, *caches, self._tracker, [], self._terms)
        engine.commit(states, decoder.audio, 0)
        return (yield from decoder.guess(preview.heard))

    def _read(self, chunk: Chunk, states: States) -> Passes[list[Event]]:
        if chunk.opens and not chunk.heard.first_frame:
            self._decoder = None
        decoder = self._decoder = self._decoder or self._new_decoder()
        # Only this stage writes the cache that it attends to, so an encoder that runs ahead changes nothing.
        self._recogniser.engine.commit(states, decoder.audio, chunk.start)
        self.committed_seconds = max(self.committed_seconds, chunk.seconds(chunk.heard.frames))
        final = chunk.closes not in (None, "length")
        cutting = chunk.awaits_verdict and (
            chunk.is_full or bool(chunk.closes) or decoder.safe_frames <= chunk.heard.frames
        )
        if cutting and not chunk.is_full and not chunk.heard.first_frame:
            chunk = replace(chunk, closes="length")
        pieces = yield from decoder.step(chunk.heard, final=final, cutting=cutting)

        events = self._writer.commit(chunk, pieces, decoder.language, has_partial=bool(decoder.partial))
        if final:
            decoder.end_segment(chunk.heard.frames)
            return events + self._writer.close(chunk, chunk.heard.frames)
        if cutting:
            events += self._cut(chunk, decoder)
        else:
            self.verdict = Verdict(None, decoder.safe_frames)
        if chunk.heard.is_at_pause:
            pause_ms = yield from self._turns.closing_pause_ms(decoder, chunk.heard, self._settings)
            self.verdict = replace(self.verdict, pause_ms=pause_ms)
        return events + self._writer.partial(chunk, decoder.partial)

    def _cut(self, chunk: Chunk, cut: SegmentDecoder) -> list[Event]:
        frame, carried = cuts.carry_over(cut.committed, cut.pending, chunk.heard.frames)
        frame = frame if carried else max(frame, cut.read_from)
        self._decoder = self._new_decoder()
        if carried:
            self._decoder.carry_on(cut, carried)
        self.verdict = Verdict(frame, self._decoder.safe_frames, bool(chunk.closes))
        if not chunk.closes:
            return []
        return self._writer.close_with_next_word() if carried else self._writer.close(chunk, frame)

    def _new_decoder(self) -> SegmentDecoder:
        engine = self._recogniser.engine
        self._caches = self._caches or (
            engine.text_cache(engine.dimensions.decoder.positions),
            engine.text_cache(1),
            engine.audio_cache(MAX_SEGMENT_FRAMES),
        )
        return SegmentDecoder(
            self._recogniser, self._settings, *self._caches, self._tracker, self._prompt, self._terms
        )
