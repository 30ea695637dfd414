"""A stream's decoder stage: from committed encoder states to events, across segments."""

from dataclasses import replace

from torch import Tensor

from ced.audio.units import FRAMES_PER_SECOND
from ced.decoding.detection import LanguageTracker
from ced.decoding.live import SegmentDecoder, Settled
from ced.decoding.recogniser import Passes, Recogniser
from ced.decoding.words import continues_word
from ced.nn.cache import Cache
from ced.streaming.events import MAX_DONE_CHARACTERS, Commit, Done, Event, Partial, Segment, Word
from ced.streaming.segmenter import MAX_SEGMENT_FRAMES
from ced.streaming.settings import StreamSettings
from ced.streaming.steps import Chunk, End, Step

_PROMPT_SHARE = 3  # at most a third of the decoder's positions go to the prompt
_JOINED_WORDS_FRAMES = 8  # a shorter gap between two words' attention is no pause


class Transcriber:
    def __init__(self, recogniser: Recogniser, settings: StreamSettings) -> None:
        self._recogniser, self._risk = recogniser, settings.commit_risk
        self._tracker = LanguageTracker(settings.language)
        prompt = recogniser.tokenizer.encode(" " + settings.prompt.strip()) if settings.prompt.strip() else []
        self._prompt = prompt[-recogniser.network.dimensions.decoder.positions // _PROMPT_SHARE :]
        self._caches: tuple[Cache, Cache] | None = None
        self._decoder: SegmentDecoder | None = None
        self._transcript = ""  # its end
        self._segment_text = ""
        self._segment_start: float | None = None
        self._last_word_end = 0.0
        self._partial = ""
        self.committed_seconds = 0.0
        self.restart_frame = 0  # the answer to the last cut

    def take(self, step: Step, audio_keys_values: Tensor | None) -> Passes[list[Event]]:
        if isinstance(step, End):
            return [Done(self._transcript, step.audio_time)]
        if not isinstance(step, Chunk):
            return [step]
        assert audio_keys_values is not None
        decoder = self._decoder = self._decoder or self._new_decoder()
        decoder.audio.write(slice(None), step.start, audio_keys_values)
        self.committed_seconds = max(self.committed_seconds, self._seconds(step, step.heard.frames))

        final = step.closes is not None and not step.cuts
        settled = yield from decoder.step(step.heard, final=final, cutting=step.cuts)
        events: list[Event] = [*self._commits(step, settled)]
        if events:
            self._partial = ""
        if step.closes:
            events += self._show_partial("", step)
            events.append(self._segment(step, decoder))
            self._decoder = None
            if step.cuts:
                self._restart(step, decoder)
        if not final:
            events += self._show_partial(self._spaced(decoder.partial), step)
        return events

    def _new_decoder(self) -> SegmentDecoder:
        network = self._recogniser.network
        if self._caches is None:
            stack, like = network.dimensions.decoder, network.decoder.positions
            audio = Cache(stack, MAX_SEGMENT_FRAMES, like, self._recogniser.silence.decoder)
            self._caches = Cache(stack, stack.positions, like), audio
        return SegmentDecoder(self._recogniser, *self._caches, self._tracker, self._prompt, self._risk)

    def _restart(self, step: Chunk, cut: SegmentDecoder) -> None:
        self.restart_frame, carried = cut.carry_over(step.heard.frames)
        if carried:
            language = cut.language if self._tracker.trusts(cut.language) else None
            self._decoder = replace(self._new_decoder(), language=language, settled=carried)

    def _commits(self, step: Chunk, settled: list[Settled]) -> list[Commit]:
        """Punctuation that belongs to an earlier commit's word goes out alone, ahead of the new words."""
        first_word = next((index for index, piece in enumerate(settled) if piece.confidence is not None), 0)
        commits = []
        for pieces in (settled[:first_word], settled[first_word:]):
            if text := self._spaced("".join(piece.text for piece in pieces)):
                commits.append(Commit(text, self._words(step, pieces), step.audio_time))
                self._segment_text += text
                self._transcript = (self._transcript + text)[-MAX_DONE_CHARACTERS:]
        return commits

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

    def _segment(self, step: Chunk, decoder: SegmentDecoder) -> Segment:
        assert step.closes is not None
        start, end = self._segment_start, self._last_word_end
        if start is None:
            start, end = self._seconds(step, 0), self._seconds(step, step.heard.frames)
        text, self._segment_text, self._segment_start = self._segment_text.strip(), "", None
        return Segment(text, start, end, decoder.language, step.closes, step.audio_time)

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
