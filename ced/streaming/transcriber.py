"""A stream's decoder stage: from committed encoder states to events, across segments."""

from dataclasses import replace
from functools import cached_property

from ced.decoding.keyterms import KeyTerms, key_terms
from ced.decoding.language import LanguageChecks, LanguageTracker
from ced.decoding.live import SegmentDecoder
from ced.decoding.recogniser import Recogniser
from ced.decoding.records import Work
from ced.decoding.translation import Translator
from ced.decoding.window import ContextWindow, free_positions, safe_frames
from ced.engine.protocol import Cache, States
from ced.events import Configured, Done, Event, Flushed, SpeechStart
from ced.settings import StreamSettings
from ced.speakers.labeller import SpeakerLabeller
from ced.streaming.listeners import Decoded, Translating, Turns, with_speaker_labels
from ced.streaming.segmenter import MAX_SEGMENT_FRAMES
from ced.streaming.steps import Change, Chunk, End, Feedback, Preview, Reset, Step
from ced.streaming.writer import EventWriter
from ced.text.tokenizer import prompt_tokens

_PREVIEW_POSITIONS = 48
_PROMPT_SHARE = 3  # at most a third of the decoder's positions go to the prompt


def _prompt(recogniser: Recogniser, settings: StreamSettings) -> list[int]:
    positions = recogniser.engine.dimensions.decoder.positions
    return prompt_tokens(recogniser.tokenizer, settings.prompt)[-positions // _PROMPT_SHARE :]


def first_safe_frames(recogniser: Recogniser, settings: StreamSettings) -> int:
    """The frames whose text is sure to fit into an empty window."""
    return safe_frames(free_positions(recogniser, _prompt(recogniser, settings)))


class Transcriber:
    def __init__(self, recogniser: Recogniser, settings: StreamSettings) -> None:
        self._recogniser, self._settings = recogniser, settings
        self._tracker = LanguageTracker(settings)
        self._prompt = _prompt(recogniser, settings)
        self._decoder: SegmentDecoder | None = None
        self._writer, self._turns = EventWriter(), Turns(recogniser)
        embed = recogniser.speaker_model.embed
        self.speakers = SpeakerLabeller(embed, settings.max_speakers) if settings.speakers else None
        self.committed_seconds = 0.0
        self.feedback = Feedback(None, safe_frames(free_positions(recogniser, self._prompt)))  # the latest

    @cached_property
    def _terms(self) -> KeyTerms | None:
        """A long list takes a while to build, so the first step builds it, and not the caller."""
        return key_terms(self._recogniser.tokenizer, self._settings.keyterms)

    def take(self, step: Step, states: States | None) -> Work[list[Event]]:
        match step:
            case Chunk():
                return (yield from self._events(step, states))
            case Preview():
                return self._writer.partial(step, (yield from self._preview(step, states)))
            case SpeechStart():
                return self._writer.announce(step)
            case Change():
                self._adopt(step.settings)
                return [Configured(step.settings.chunk_ms, step.settings.look_ahead_ms, step.audio_time)]
            case Reset():
                self._reset()
                return [Flushed(step.audio_time)]
            case End():
                return [Done("", step.audio_time, translated_text="" if self._settings.translate else None)]
        return [step]

    def _reset(self) -> None:
        self._tracker = LanguageTracker(self._settings)
        if self._decoder:
            self._window.forget()
            self._window.joins, self._decoder = "", None

    def _adopt(self, settings: StreamSettings) -> None:
        if settings.language != self._settings.language:
            self._tracker = LanguageTracker(settings)
        if settings.keyterms != self._settings.keyterms:
            self._terms = key_terms(self._recogniser.tokenizer, settings.keyterms)
        self._settings, self._prompt = settings, _prompt(self._recogniser, settings)
        if self._decoder:
            self._decoder.adopt(settings, self._tracker, self._prompt, self._terms)

    def _preview(self, preview: Preview, states: States) -> Work[str]:
        engine, frames = self._recogniser.engine, preview.context.frames
        text, audio = engine.text_cache(_PREVIEW_POSITIONS), engine.audio_cache(frames)
        decoder = self._decoder_on(ContextWindow(self._recogniser, text, audio, [], frames))
        engine.commit(states, audio, 0)
        return (yield from decoder.guess(preview.context))

    def _events(self, chunk: Chunk, states: States) -> Work[list[Event]]:
        """A chunk's commits, and then what each optional feature makes of them."""
        decoded = yield from self._decode(chunk, states)
        writer, settings = self._writer, self._settings
        events = writer.commit(decoded.chunk, decoded.pieces, decoded.language, bool(decoded.partial))
        if self.speakers and chunk.sound:
            events = with_speaker_labels(self.speakers, events, chunk.sound)
        if self._translating:
            events += yield from self._translating.follow(decoded, events)
        events += self._segment_events(decoded) + writer.partial(chunk, decoded.partial)
        if decoded.chunk.context.is_at_pause:
            pause_ms = yield from self._turns.closing_pause_ms(decoded.decoder, chunk.context, settings)
            self.feedback = replace(self.feedback, pause_ms=pause_ms)
        return events + self._turns.follow(chunk, events, writer.has_partial, settings)

    def _segment_events(self, decoded: Decoded) -> list[Event]:
        chunk = decoded.chunk
        if not chunk.closes or decoded.ends_language:  # then the writer closes it at the next word
            return []
        if decoded.restart is None:
            return self._writer.close(chunk, chunk.context.frames)
        if self._window.pieces:
            return self._writer.close_with_next_word()
        return self._writer.close(chunk, decoded.restart)

    def _decode(self, chunk: Chunk, states: States) -> Work[Decoded]:
        """Add the chunk to the context window, decode it, and set the feedback for the segmenter."""
        decoder = self._drop_audio() if chunk.starts_window or not self._decoder else self._decoder
        # Only this stage writes the cache that it attends to, so an encoder that runs ahead changes nothing.
        self._recogniser.engine.commit(states, self._window.audio, chunk.start)
        self._window.mel = chunk.mel
        self.committed_seconds = max(self.committed_seconds, chunk.seconds(chunk.context.frames))
        if chunk.phrase and (
            frame := (yield from decoder.language_end(chunk.context, chunk.phrase, chunk.mel))
        ):
            return (yield from self._end_language(chunk, decoder, frame))
        final = chunk.closes not in (None, "length")
        cutting = (
            chunk.awaits_feedback
            and not final
            and (chunk.is_full or bool(chunk.closes) or decoder.safe_frames <= chunk.context.frames)
        )
        if cutting and not chunk.is_full and not chunk.context.first_frame:
            chunk = replace(chunk, closes="length")  # its text alone has filled the decoder's positions
        pieces = yield from decoder.step(chunk.context, final=final, cutting=cutting, mel=chunk.mel)
        language, partial = decoder.text_language, "" if final else decoder.partial
        if final:
            decoder.end_segment()
            drops_past = not self._window.pieces
            self.feedback = Feedback(None, decoder.safe_frames, drops_past=drops_past, language=language)
        elif cutting:
            self._roll_over(chunk, decoder)
        else:
            self.feedback = Feedback(None, decoder.safe_frames)
        return Decoded(chunk, decoder, pieces, partial, language, final, self.feedback.restart_frame)

    def _end_language(self, chunk: Chunk, decoder: SegmentDecoder, frame: int) -> Work[Decoded]:
        """Commit the text before that frame, and have the rest encoded again with no past."""
        before, pieces, language = replace(chunk, context=chunk.context.until(frame)), [], None
        if frame > chunk.context.first_frame:
            pieces = yield from decoder.finish(before.context)
            language = decoder.text_language
        self.feedback = Feedback(frame, self._drop_audio().safe_frames, closed=True)
        return Decoded(before, decoder, pieces, "", language, final=True, ends_language=True)

    def _drop_audio(self) -> SegmentDecoder:
        """The encoder starts again with no past."""
        self._window.start_at(0)
        return self._new_decoder()

    def _roll_over(self, chunk: Chunk, old: SegmentDecoder) -> None:
        """The window is full. Its last seconds open the next one, in which frames have new numbers."""
        frame = self._window.roll_over(old.pending, chunk.context.frames)
        decoder = self._new_decoder()
        decoder.open_number = old.open_number
        if self._window.pieces and self._tracker.trusts(old.language):
            decoder.language = old.language
        self.feedback = Feedback(frame, decoder.safe_frames, bool(chunk.closes))

    @cached_property
    def _window(self) -> ContextWindow:
        engine = self._recogniser.engine
        text = engine.text_cache(engine.dimensions.decoder.positions)
        audio = engine.audio_cache(MAX_SEGMENT_FRAMES)
        return ContextWindow(self._recogniser, text, audio, self._prompt, MAX_SEGMENT_FRAMES)

    @cached_property
    def _start_text(self) -> Cache:
        return self._recogniser.engine.text_cache(1)

    @cached_property
    def _translating(self) -> Translating | None:
        if not self._settings.translate:
            return None
        engine, positions = self._recogniser.engine, self._recogniser.engine.dimensions.decoder.positions
        text, audio = engine.text_cache(positions), self._window.audio
        return Translating(Translator(self._recogniser.tokenizer, text, audio, positions), self.speakers)

    def _new_decoder(self) -> SegmentDecoder:
        self._window.prompt = self._prompt
        self._decoder = self._decoder_on(self._window)
        return self._decoder

    def _decoder_on(self, window: ContextWindow) -> SegmentDecoder:
        engine, tokenizer = self._recogniser.engine, self._recogniser.tokenizer
        checks = LanguageChecks(engine, tokenizer, self._start_text, window.audio, self._tracker)
        return SegmentDecoder(window, self._settings, checks, self._terms)
