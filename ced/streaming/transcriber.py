"""A stream's decoder stage: from committed encoder states to events, across segments."""

from dataclasses import replace

from torch import Tensor

from ced.audio.units import FRAMES_PER_SECOND
from ced.decoding.language import LanguageTracker
from ced.decoding.live import SegmentDecoder, Settled, safe_frames
from ced.decoding.recogniser import Passes, Recogniser
from ced.engine.cache import Cache
from ced.events import (
    MAX_DONE_CHARACTERS,
    Commit,
    Done,
    Event,
    Partial,
    Segment,
    SegmentReason,
    SpeechStart,
    Word,
)
from ced.settings import StreamSettings
from ced.streaming.segmenter import MAX_SEGMENT_FRAMES
from ced.streaming.steps import Chunk, End, Step, Verdict
from ced.text.prompts import prompt_tokens
from ced.text.scripts import continues_word

_PROMPT_SHARE = 3  # at most a third of the decoder's positions go to the prompt
_JOINED_WORDS_FRAMES = 8  # a shorter gap between two words' attention is no pause


class Transcriber:
    def __init__(self, recogniser: Recogniser, settings: StreamSettings) -> None:
        self._recogniser, self._risk = recogniser, settings.commit_risk
        self._tracker = LanguageTracker(settings.language)
        positions = recogniser.network.dimensions.decoder.positions
        self._prompt = prompt_tokens(recogniser.tokenizer, settings.prompt)[-positions // _PROMPT_SHARE :]
        self.safe_frames = safe_frames(recogniser, self._prompt)
        self._caches: tuple[Cache, Cache] | None = None
        self._decoder: SegmentDecoder | None = None
        self._transcript = ""  # its end
        self._segment_text = ""
        self._segment_start: float | None = None
        self._segment_language: str | None = None
        self._last_word_end = 0.0
        self._partial = ""
        self._is_announced = False
        # A segment that was cut closes with the next word, so that it gets its last word's punctuation.
        self._awaits_close = False
        self.committed_seconds = 0.0
        self.verdict = Verdict(None, self.safe_frames)  # on the last chunk that asked for one

    def take(self, step: Step, audio_keys_values: Tensor | None) -> Passes[list[Event]]:
        if isinstance(step, End):
            return [Done(self._transcript, step.audio_time)]
        if isinstance(step, SpeechStart):
            return self._announce(step)
        if not isinstance(step, Chunk):
            return [step]
        assert audio_keys_values is not None
        decoder = self._decoder = self._decoder or self._new_decoder()
        decoder.audio.write(slice(None), step.start, audio_keys_values)
        self.committed_seconds = max(self.committed_seconds, self._seconds(step, step.heard.frames))

        if step.awaits_verdict and decoder.safe_frames <= step.heard.frames:
            step = replace(step, closes="length")
        final = step.closes is not None and not step.cuts
        settled = yield from decoder.step(step.heard, final=final, cutting=step.cuts)

        events: list[Event] = []
        if settled or decoder.partial:
            events += self._announce(SpeechStart(step.onset_seconds, step.audio_time))
        # Punctuation that belongs to an earlier commit's word goes out alone, ahead of the new words.
        first_word = next(
            (at for at, piece in enumerate(settled) if piece.confidence is not None), len(settled)
        )
        events += self._commit(step, settled[:first_word])
        if words := settled[first_word:]:
            if self._awaits_close:
                events += self._close(step, "length")
            self._segment_language = decoder.language
            events += self._commit(step, words)

        self.verdict = Verdict(None, decoder.safe_frames)
        if step.closes:
            self._decoder = self._restart(step, decoder) if step.cuts else None
            self._awaits_close = self._decoder is not None
            if not self._awaits_close:
                events += self._close(step, step.closes)
        if final:
            self._is_announced = False
        else:
            events += self._show_partial(self._spaced(decoder.partial), step)
        return events

    def _announce(self, start: SpeechStart) -> list[Event]:
        """Once for each stretch of speech: when the voice detector is sure, or else with its first text."""
        was_announced, self._is_announced = self._is_announced, True
        return [] if was_announced else [start]

    def _new_decoder(self) -> SegmentDecoder:
        network = self._recogniser.network
        if self._caches is None:
            stack, like = network.dimensions.decoder, network.decoder.positions
            audio = Cache(stack, MAX_SEGMENT_FRAMES, like, self._recogniser.silence.decoder)
            self._caches = Cache(stack, stack.positions, like), audio
        return SegmentDecoder(self._recogniser, *self._caches, self._tracker, self._prompt, self._risk)

    def _restart(self, step: Chunk, cut: SegmentDecoder) -> SegmentDecoder | None:
        """The next segment's decoder, if it starts with words that are already committed."""
        frame, carried = cut.carry_over(step.heard.frames)
        language = cut.language if self._tracker.trusts(cut.language) else None
        decoder = replace(self._new_decoder(), language=language, settled=carried)
        self.verdict = Verdict(frame, decoder.safe_frames)
        return decoder if carried else None

    def _commit(self, step: Chunk, pieces: list[Settled]) -> list[Commit]:
        text = self._spaced("".join(piece.text for piece in pieces))
        if not text:
            return []
        self._partial = ""
        self._segment_text += text
        self._transcript = (self._transcript + text)[-MAX_DONE_CHARACTERS:]
        return [Commit(text, self._words(step, pieces), step.audio_time, self._segment_language)]

    def _words(self, step: Chunk, pieces: list[Settled]) -> tuple[Word, ...]:
        words: list[Word] = []
        for piece in pieces:
            if piece.confidence is None:
                if words:
                    words[-1] = replace(words[-1], text=(words[-1].text + piece.text).strip())
                continue
            start = self._seconds(step, piece.first_frame - 3)
            if start - self._last_word_end < _JOINED_WORDS_FRAMES / FRAMES_PER_SECOND:
                start = self._last_word_end
            end = self._last_word_end = max(self._seconds(step, piece.last_frame + 1), start)
            words.append(Word(piece.text.strip(), start, end, round(piece.confidence, 3)))
            if self._segment_start is None:
                self._segment_start = start
        return tuple(words)

    def _close(self, step: Chunk, reason: SegmentReason) -> list[Event]:
        if not self._is_announced:
            return []
        start, end = self._segment_start, self._last_word_end
        if start is None:
            start = max(self._seconds(step, 0), self._last_word_end)
            end = max(self._seconds(step, self.verdict.restart_frame or step.heard.frames), start)
        segment = Segment(
            self._segment_text.strip(), start, end, self._segment_language, reason, step.audio_time
        )
        self._segment_text, self._segment_start, self._segment_language = "", None, None
        self._awaits_close = False
        return [*self._show_partial("", step), segment]

    def _show_partial(self, text: str, step: Chunk) -> list[Partial]:
        changed, self._partial = text != self._partial, text
        return [Partial(text, step.audio_time)] if changed else []

    def _spaced(self, text: str) -> str:
        """No space leads the transcript, and one parts a segment's first word from the text before it."""
        if not self._transcript:
            return text.lstrip()
        if self._segment_text or not text:
            return text
        letter = next((character for character in reversed(self._transcript) if character.isalnum()), "")
        return " " + text if continues_word(letter, text) else text

    @staticmethod
    def _seconds(step: Chunk, frame: int) -> float:
        # A closing chunk is padded with silence past the real audio.
        seconds = min(step.origin_seconds + max(frame, 0) / FRAMES_PER_SECOND, step.audio_time)
        return min(round(seconds, 3), step.audio_time)
