"""The decoder's context window: the audio that it attends to, that audio's text, and the text before that.

The decoder reads this sequence, and writes its hypothesis after it:

    the user's prompt | memory | language and task | earlier segments' pieces | this segment's pieces

The pieces are the committed text of the window's audio. Text leaves the window with its audio, at a rollover
or when that audio is dropped or skipped. It then moves to the memory, which is part of Whisper's prompt.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from ced.audio.mel import Mel
from ced.audio.units import FRAMES_PER_SECOND
from ced.decoding.alignment import MAX_TOKENS_PER_SECOND, ends_in_loop
from ced.decoding.commit import PAUSE_FRAMES, Candidate
from ced.decoding.greedy import Prefix
from ced.decoding.records import CommittedPiece, Work, shifted, tokens_and_frames
from ced.engine.protocol import Cache, ChunkRequest, Engine
from ced.text.numerals import may_be_number
from ced.text.scripts import continues_word, end_of, ends_sentence
from ced.text.tokenizer import Tokenizer
from ced.text.words import Piece

# A rollover keeps between this many frames and that many. Speech is misheard if little audio precedes it.
NEAREST_FRAMES, FURTHEST_FRAMES = 240, 400
_LEAD_IN_FRAMES = 2  # the least audio that a rollover keeps before the first kept word
_LONGEST_STEP_FRAMES = 150  # a chunk and its look-ahead at their largest, and a segment's lead-out
_LEAST_SAFE_FRAMES = 250  # no amount of text makes a shorter window roll over

MEMORY_TOKENS = 80
_SILENT_FRAMES = 10  # put before audio that is encoded again, since Whisper mishears a word at the very start
# Each step computes this many committed tokens again, since their cache entries were made with less audio.
_RECOMPUTED_TOKENS = 4
_LEAST_LOG_PROBABILITY = -1.0  # below this mean for a token, stock Whisper too takes a text to have failed
_LEAST_DIGITS = 3  # text with fewer digits is never taken for a dictated number


def free_positions(engine: Engine, tokenizer: Tokenizer, prompt: list[int]) -> int:
    return engine.dimensions.decoder.positions - len(tokenizer.prefix(tokenizer.languages[0], prompt))


def safe_frames(free_positions: int, decoded_frames: int = 0) -> int:
    """The frame up to which even the densest speech cannot fill the decoder's positions.

    The audio up to `decoded_frames` has its text already. One more step still fits after the result.
    """
    full_at = decoded_frames + free_positions * FRAMES_PER_SECOND // MAX_TOKENS_PER_SECOND
    return max(full_at - _LONGEST_STEP_FRAMES, _LEAST_SAFE_FRAMES)


def earliest_restart(frames: int) -> int:
    """The first frame that a rollover may keep. At least half must go, so that dense text gets room again."""
    return frames - min(FURTHEST_FRAMES, frames // 2)


def carry_over(
    committed: Sequence[CommittedPiece], pending: Sequence[Candidate], frames: int
) -> tuple[int, list[CommittedPiece]]:
    """Chooses where to cut a window of that many frames at a rollover.

    Returns the frame that opens the next window, and the text from there on, with its frames renumbered.

    Word times are inexact, so a cut after the last committed word could lose or double a word. The cut
    therefore goes among the committed words, in the widest gap between two of them that is within reach.
    """
    furthest = earliest_restart(frames)
    nearest = frames - (frames - furthest) * NEAREST_FRAMES // FURTHEST_FRAMES
    words = [index for index, piece in enumerate(committed) if piece.is_word]
    gaps: dict[int, int] = {}  # for each word that could open the next window, the frames of gap before it
    for before, index in zip([None, *words], words, strict=False):
        start = committed[index].first_frame
        is_ending = index and continues_word(committed[index - 1].text, committed[index].text)
        # A word that is too near the edge serves only if there is no other.
        if not is_ending and start >= furthest and (start <= nearest or not gaps):
            gaps[index] = max(start - (0 if before is None else committed[before].last_frame), 0)
    if gaps:
        first = max(gaps, key=gaps.__getitem__)
        restart = committed[first].first_frame - min(gaps[first] // 2 + _LEAD_IN_FRAMES, PAUSE_FRAMES)
        return restart, shifted(committed[first:], -restart)
    if committed:  # all the words are out of reach, so cut after them
        return max(furthest, committed[-1].last_frame + 1), []
    if pending:  # keep the audio of the uncommitted words, as far as possible
        return min(max(pending[0].first_frame - PAUSE_FRAMES, furthest), nearest), []
    return nearest, []


def is_misleading(pieces: Sequence[CommittedPiece], language: str | None) -> bool:
    """Whether Whisper would copy this text's pattern into what follows: it has a loop, or is a number."""
    words = [piece.text.strip().lower() for piece in pieces if piece.is_word]
    has_loop = any(ends_in_loop(words[: last + 1]) for last in range(len(words)))
    return has_loop or _is_mostly_digits(words, language)


def _is_mostly_digits(words: list[str], language: str | None) -> bool:
    """After such text, Whisper doubles or drops digits to make the next number look like this one."""
    # A number that is written as a word counts as one digit.
    digits = [
        sum(map(str.isdigit, word)) or may_be_number(Piece(word, 0, 0), language or "") for word in words
    ]
    other_words = digits.count(0)
    return sum(digits) >= max(_LEAST_DIGITS, other_words)


def _is_likely(pieces: Sequence[CommittedPiece]) -> bool:
    scores = [math.log(piece.confidence + 1e-9) for piece in pieces if piece.confidence is not None]
    return sum(scores) >= _LEAST_LOG_PROBABILITY * sum(len(piece.tokens) for piece in pieces)


@dataclass(frozen=True)
class Memory:
    """The latest text whose audio has left the window, for Whisper's prompt. It is all in one language."""

    language: str | None = None
    pieces: tuple[CommittedPiece, ...] = ()

    def followed_by(self, pieces: Sequence[CommittedPiece], language: str | None) -> "Memory":
        """Returns the memory with these pieces added, and with its oldest words dropped to make room.

        A hallucination or a loop empties the memory instead. The prompt may have caused the fault, and would
        now spread it.
        """
        if not pieces:
            return self
        kept = [*(self.pieces if language == self.language else ()), *pieces]
        tokens = sum(len(piece.tokens) for piece in kept)
        while kept and (tokens > MEMORY_TOKENS or not kept[0].is_word):
            tokens -= len(kept.pop(0).tokens)
        latest = kept[-len(pieces) :]
        is_safe = _is_likely(latest) and not any(is_misleading(each, language) for each in (latest, kept))
        return Memory(language, tuple(kept)) if is_safe else Memory()

    def tokens(self, language: str) -> list[int]:
        """The prompt for speech in that language. Text in another language would make Whisper translate."""
        return tokens_and_frames(self.pieces)[0] if language == self.language else []


class _Reencoded:
    """The window's audio from `first_frame` on, encoded again as if nothing had come before it.

    Hiding the earlier frames from the decoder is not enough. Whisper decodes badly from states that were
    encoded after audio which it cannot see.
    """

    def __init__(self, engine: Engine, first_frame: int, capacity: int) -> None:
        self._engine, self._first_frame = engine, first_frame
        self._encoder = engine.encoder_cache(capacity)  # its frames count from `origin`
        self.audio = engine.audio_cache(capacity)  # its frames keep the window's numbers
        self.origin = max(first_frame - _SILENT_FRAMES, 0)
        self._encoded = self.origin  # the frame up to which `audio` is filled

    def extend(self, mel: Mel, frames: int) -> Work[None]:
        """Encodes and commits the states before that frame. The rest of `mel` is their look-ahead."""
        if frames <= self._encoded:
            return
        origin, kept = self.origin, mel[:, 2 * self.origin :].copy()
        kept[:, : 2 * (self._first_frame - origin)] = mel[:, : 2 * self._first_frame].min()  # silence
        stop = max((kept.shape[1] - 1) // 2, frames - origin)
        [states] = yield [ChunkRequest(self._encoder, kept, self._encoded - origin, frames - origin, stop)]
        self._engine.commit(states, self.audio, self._encoded)
        self._encoded = frames


@dataclass
class ContextWindow:
    """A stream keeps one of these, and its caches, for life. Frames count from the start of its audio."""

    engine: Engine
    tokenizer: Tokenizer
    text: Cache  # the decoder's self-attention keys and values
    audio: Cache  # its cross-attention keys and values, which the transcriber fills
    capacity: int  # how many frames `audio` has room for
    mel: Mel | None = None  # the features of the audio and its look-ahead, in case it must be encoded again
    # The decoder skips the audio before this frame. It is 0 unless earlier text has misled the decoder.
    first_frame: int = 0
    _reencoded: _Reencoded | None = None  # replaces `audio` while `first_frame` is not 0

    prompt: list[int] = field(default_factory=list)  # the user's
    memory: Memory = field(default_factory=Memory)
    pieces: list[CommittedPiece] = field(default_factory=list)
    language: str | None = None  # of the pieces
    _earlier_pieces: int = 0  # how many of the pieces belong to earlier segments
    # The last characters of committed text that the decoder may no longer see. The next word's capital and
    # space are fitted to them, and then they are cleared.
    forgotten_text: str = ""
    _cached_start: list[int] = field(default_factory=list)  # the tokens in `text` ahead of the pieces

    @property
    def segment_pieces(self) -> list[CommittedPiece]:
        return self.pieces[self._earlier_pieces :]

    @property
    def has_only_earlier_segments(self) -> bool:
        return 0 < self._earlier_pieces == len(self.pieces)

    @property
    def last_word(self) -> CommittedPiece | None:
        return next((piece for piece in reversed(self.pieces) if piece.is_word), None)

    @property
    def last_text_frame(self) -> int:
        return self.pieces[-1].last_frame if self.pieces else 0

    @property
    def free_positions(self) -> int:
        """How many of the decoder's positions are left. The memory does not count, as it can be dropped."""
        return free_positions(self.engine, self.tokenizer, self.prompt) - self._used_positions

    @property
    def _used_positions(self) -> int:
        return sum(len(piece.tokens) for piece in self.pieces)

    @property
    def _last_text(self) -> str:
        return end_of("".join(piece.text for piece in self.segment_pieces)) or self.forgotten_text

    def adopt_prompt(self, prompt: list[int]) -> bool:
        """Takes this prompt if it is new and would leave enough room for text. Returns whether it did."""
        room = free_positions(self.engine, self.tokenizer, prompt)
        if prompt == self.prompt or self._used_positions > room // 2:
            return False
        self.prompt = prompt
        return True

    def has_prompt(self, language: str) -> bool:
        return bool(self.prompt or self.memory.tokens(language))

    def encode_kept_audio(self, frames: int) -> Work[None]:
        """If the window skips its first audio, encodes the rest again by itself, up to that frame."""
        if self.first_frame and self.mel is not None:
            self._reencoded = self._reencoded or _Reencoded(self.engine, self.first_frame, self.capacity)
            yield from self._reencoded.extend(self.mel, frames)

    def prefix(self, language: str, new_tokens: int, *, prompted: bool) -> Prefix:
        """Returns what the decoder must read before it writes at most `new_tokens`.

        The caller must then decode with it, because the next call assumes that it is in the text cache.
        """
        remembered = self.memory.tokens(language)
        if len(remembered) >= self.free_positions - new_tokens:
            self.memory, remembered = Memory(), []
        start = self.tokenizer.prefix(language, self.prompt + remembered if prompted else [])
        tokens, frames = tokens_and_frames(self.pieces)
        is_cached = bool(tokens) and start == self._cached_start
        cached = max(len(start) + len(tokens) - _RECOMPUTED_TOKENS, 0) if is_cached else 0
        self._cached_start = start
        audio, origin = (kept.audio, kept.origin) if (kept := self._reencoded) else (self.audio, 0)
        return Prefix(self.text, audio, start, tokens, frames, cached, skipped=range(origin))

    def add(self, pieces: list[CommittedPiece], language: str) -> None:
        if pieces:
            self.pieces, self.language = self.pieces + pieces, language
        if any(piece.is_word for piece in pieces):
            self.forgotten_text = ""

    def end_segment(self, keeps_full_stop: bool) -> None:
        """Keeps the text as the next segment's context, if that is safe.

        If no pieces are left afterwards, the caller must drop the window's audio too. Without
        `keeps_full_stop`, the decoder forgets a closing full stop, so that it can go on with the sentence.
        """
        self.forgotten_text = self._last_text if ends_sentence(self._last_text) else ""
        if is_misleading(self.segment_pieces, self.language):
            self.forget()
        elif self.first_frame or not self.segment_pieces:  # some of the window's audio has no text in it
            self.start_at(0)
        pieces = self.pieces
        while not keeps_full_stop and pieces and not pieces[-1].is_word and ends_sentence(pieces[-1].text):
            pieces.pop()
        self._earlier_pieces = len(pieces)

    def roll_over(self, pending: Sequence[Candidate], frames: int) -> int:
        """Keeps only the text of the last seconds. Returns the frame from which to encode the audio again."""
        frame, carried = carry_over(self.pieces, pending, frames)
        frame = frame if carried else max(frame, self.first_frame)  # skipped audio must not come back
        self.start_at(0, carried)
        return frame

    def start_at(self, frame: int, kept: Sequence[CommittedPiece] = ()) -> None:
        """Decodes from that frame on. All the pieces move to the memory, except the last ones if `kept`."""
        leaving = len(self.pieces) - len(kept)
        self.memory = self.memory.followed_by(self.pieces[:leaving], self.language)
        self.pieces, self._earlier_pieces = list(kept), max(self._earlier_pieces - leaving, 0)
        self.first_frame, self._cached_start, self._reencoded = frame, [], None

    def forget(self, frame: int = 0) -> None:
        self.start_at(frame)
        self.memory = Memory()

    def recover(self, frame: int) -> None:
        """Like `forget`, but for the middle of a segment, where the next word may continue a sentence."""
        self.forgotten_text = self._last_text
        self.forget(frame)
