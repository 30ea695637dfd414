"""A stream's decoder stage. It takes steps with their encoder states, and gives events and feedback.

The `LiveDecoder` commits the words, and the `EventWriter` makes the events. This module decides on rollovers.
"""

from dataclasses import replace
from functools import cached_property

from ced.decoding.keyterms import KeyTerms, key_terms
from ced.decoding.language import LanguageChecks, LanguageTracker
from ced.decoding.live import LiveDecoder, Recogniser
from ced.decoding.records import Work
from ced.decoding.translation import Translator
from ced.decoding.window import ContextWindow, free_positions, safe_frames
from ced.engine.protocol import Cache, States
from ced.events import Configured, Done, Event, Flushed, SpeechStart
from ced.settings import StreamSettings
from ced.speakers.labeller import SpeakerLabeller
from ced.streaming.listeners import Decoded, TranslationWriter, judge_pause, with_speaker_labels
from ced.streaming.segmenter import MAX_WINDOW_FRAMES
from ced.streaming.steps import Change, Chunk, End, Feedback, Preview, Reset, Step
from ced.streaming.writer import EventWriter
from ced.text.tokenizer import prompt_tokens

_PREVIEW_POSITIONS = 48
_PROMPT_SHARE = 3  # at most a third of the decoder's positions go to the user's prompt


def _user_prompt(recogniser: Recogniser, settings: StreamSettings) -> list[int]:
    positions = recogniser.engine.dimensions.decoder.positions
    return prompt_tokens(recogniser.tokenizer, settings.prompt)[-positions // _PROMPT_SHARE :]


def empty_window_safe_frames(recogniser: Recogniser, settings: StreamSettings) -> int:
    """How many frames of even the densest speech have room for their text in an empty window."""
    prompt = _user_prompt(recogniser, settings)
    return safe_frames(free_positions(recogniser.engine, recogniser.tokenizer, prompt))


class Transcriber:
    def __init__(self, recogniser: Recogniser, settings: StreamSettings) -> None:
        self._recogniser, self._engine, self._tokenizer = recogniser, recogniser.engine, recogniser.tokenizer
        self._settings, self._prompt = settings, _user_prompt(recogniser, settings)
        self._tracker = LanguageTracker(settings)
        self._decoder: LiveDecoder | None = None  # None until the first chunk, and after a reset
        self._writer = EventWriter()
        embed = recogniser.speaker_model.embed
        self.speakers = SpeakerLabeller(embed, settings.max_speakers) if settings.speakers else None
        self.committed_seconds = 0.0  # the time of the edge
        self.feedback = Feedback(safe_frames=0)

    def take(self, step: Step, states: States | None) -> Work[list[Event]]:
        match step:
            case Chunk():
                return (yield from self._chunk_events(step, states))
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
            case End():  # `DoneTexts` fills in the texts later
                return [Done("", step.audio_time, translated_text="" if self._settings.translate else None)]
        return [step]

    def _chunk_events(self, chunk: Chunk, states: States) -> Work[list[Event]]:
        decoded = yield from self._decode(chunk, states)
        writer = self._writer
        events = writer.commit(decoded.chunk, decoded.pieces, decoded.language, bool(decoded.partial))
        if self.speakers and chunk.sound:
            events = with_speaker_labels(self.speakers, events, chunk.sound)
        if self._settings.translate:
            events += yield from self._translation.follow(decoded, events)
        events += self._segment_events(decoded) + writer.partial(chunk, decoded.partial)
        if decoded.chunk.context.is_at_pause:
            pause_ms, writer.turn_probability = self._settings.endpoint_ms, 0.0
            if self._settings.judges_pauses:
                pause_ms, writer.turn_probability = yield from judge_pause(decoded.decoder, chunk.context)
            self.feedback = replace(self.feedback, pause_ms=pause_ms)
        return events + writer.end_turn(chunk, events, self._settings)

    def _decode(self, chunk: Chunk, states: States) -> Work[Decoded]:
        """Adds the chunk to the context window, decodes it, and sets `feedback`."""
        context = chunk.context
        decoder = self._empty_window() if chunk.starts_window or not self._decoder else self._decoder
        # Only this stage writes the cache that it attends to, so an encoder that runs ahead changes nothing.
        self._engine.commit(states, self._window.audio, chunk.start)
        self._window.mel = chunk.mel
        self.committed_seconds = max(self.committed_seconds, chunk.seconds(context.frames))
        if chunk.phrase_frame:
            change = yield from decoder.language_change(context, chunk.phrase_frame, chunk.mel)
            if change:
                return (yield from self._change_language(chunk, decoder, change))

        # The window can roll over only while the segmenter waits, since that must then plan its steps anew.
        final, rolls_over = chunk.is_final, False
        if chunk.awaits_feedback and not final:
            rolls_over = chunk.is_full or chunk.closes == "length" or context.frames >= decoder.safe_frames
        if rolls_over and not chunk.is_full and not context.first_frame:
            chunk = replace(chunk, closes="length")  # this segment's text alone has filled the positions
        pieces = yield from decoder.step(context, final=final, rolls_over=rolls_over, mel=chunk.mel)
        language, partial = decoder.text_language, "" if final else decoder.partial

        if final:
            decoder.end_segment()
            drops_past = not self._window.pieces
            self.feedback = Feedback(decoder.safe_frames, language=language, drops_past=drops_past)
        elif rolls_over:
            self.feedback = self._roll_over(chunk, decoder)
        else:
            self.feedback = Feedback(decoder.safe_frames)
        return Decoded(chunk, decoder, pieces, partial, language, final, self.feedback.restart_frame)

    def _roll_over(self, chunk: Chunk, old: LiveDecoder) -> Feedback:
        """Opens a new window with the last seconds of the full one. Frames have new numbers afterwards."""
        frame = self._window.roll_over(old.pending, chunk.context.frames)
        decoder = self._new_decoder()
        decoder.open_number = old.open_number
        if self._window.pieces and self._tracker.trusts(old.language):
            decoder.language = old.language  # otherwise the language is detected again
        return Feedback(decoder.safe_frames, frame, closes_segment=bool(chunk.closes))

    def _change_language(self, chunk: Chunk, decoder: LiveDecoder, frame: int) -> Work[Decoded]:
        """Commits the text before that frame. The audio after it will be encoded again in an empty window."""
        before, pieces, language = replace(chunk, context=chunk.context.until(frame)), [], None
        if frame > chunk.context.first_frame:
            pieces = yield from decoder.finish(before.context)
            language = decoder.text_language
        self.feedback = Feedback(self._empty_window().safe_frames, frame, closes_segment=True)
        return Decoded(before, decoder, pieces, "", language, final=True, ends_language=True)

    def _segment_events(self, decoded: Decoded) -> list[Event]:
        chunk = decoded.chunk
        # After a change of language, the writer closes the segment when it gets a word in the new language.
        if not chunk.closes or decoded.ends_language:
            return []
        if decoded.restart_frame is None:
            return self._writer.close(chunk, chunk.context.frames)
        if not self._window.pieces:
            return self._writer.close(chunk, decoded.restart_frame)
        self._writer.close_at_next_word()
        return []

    def _preview(self, preview: Preview, states: States) -> Work[str]:
        """Decodes a preview in a small window of its own, so that the stream's window is left as it was."""
        engine, frames = self._engine, preview.context.frames
        text, audio = engine.text_cache(_PREVIEW_POSITIONS), engine.audio_cache(frames)
        engine.commit(states, audio, 0)
        window = ContextWindow(engine, self._tokenizer, text, audio, frames)
        return (yield from self._decoder_on(window).preview(preview.context))

    def _adopt(self, settings: StreamSettings) -> None:
        if settings.language != self._settings.language:
            self._tracker = LanguageTracker(settings)
        if settings.keyterms != self._settings.keyterms:
            self._terms = key_terms(self._tokenizer, settings.keyterms)
        self._settings, self._prompt = settings, _user_prompt(self._recogniser, settings)
        if self._decoder:
            self._decoder.adopt(settings, self._tracker, self._prompt, self._terms)

    def _reset(self) -> None:
        self._tracker = LanguageTracker(self._settings)
        if self._decoder:
            self._window.forget()
            self._window.forgotten_text, self._decoder = "", None

    def _empty_window(self) -> LiveDecoder:
        """Drops the window's audio and makes its text the prompt. Returns the decoder for the new window."""
        self._window.start_at(0)
        return self._new_decoder()

    def _new_decoder(self) -> LiveDecoder:
        self._window.prompt = self._prompt  # a new prompt may have been waiting for room
        self._decoder = self._decoder_on(self._window)
        return self._decoder

    def _decoder_on(self, window: ContextWindow) -> LiveDecoder:
        checks = LanguageChecks(self._engine, self._tokenizer, self._start_text, window.audio, self._tracker)
        return LiveDecoder(self._recogniser, window, self._settings, checks, self._terms)

    # The rest is built at first use. So a silent stream holds no caches, and a long list of key terms is
    # built on the scheduler's thread and does not hold up the caller.

    @cached_property
    def _window(self) -> ContextWindow:
        text = self._engine.text_cache(self._engine.dimensions.decoder.positions)
        audio = self._engine.audio_cache(MAX_WINDOW_FRAMES)
        return ContextWindow(self._engine, self._tokenizer, text, audio, MAX_WINDOW_FRAMES)

    @cached_property
    def _start_text(self) -> Cache:
        """A text cache for the start token alone, from which the language is detected."""
        return self._engine.text_cache(1)

    @cached_property
    def _terms(self) -> KeyTerms | None:
        return key_terms(self._tokenizer, self._settings.keyterms)

    @cached_property
    def _translation(self) -> TranslationWriter:
        positions = self._engine.dimensions.decoder.positions
        text, audio = self._engine.text_cache(positions), self._window.audio
        return TranslationWriter(Translator(self._tokenizer, text, audio, positions), self.speakers)
