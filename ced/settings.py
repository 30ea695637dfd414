"""A stream's settings. Each is declared here, once, as a field of `StreamSettings`.

The keywords of `Model.stream`, the commands' flags, the query parameters and /v1/info derive from `SETTINGS`.
"""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from numbers import Integral, Real
from typing import Any, get_args

from ced.audio.units import FRAME_MS, MAX_SAMPLE_RATE, MAX_STREAM_CHANNELS, MIN_SAMPLE_RATE, SAMPLE_RATE
from ced.errors import SettingsError

MAX_SPEAKERS = 32
MAX_PHRASE_CHARACTERS = 100  # of the phrase before the = in a replacement or a dictation command


@dataclass(frozen=True)
class Preset:
    chunk_ms: int
    look_ahead_ms: int
    commit_risk: float  # a word is committed once the probability that it would still change is this low


PRESETS = {
    "low": Preset(chunk_ms=240, look_ahead_ms=280, commit_risk=0.03),
    "balanced": Preset(chunk_ms=400, look_ahead_ms=400, commit_risk=0.02),
    "accurate": Preset(chunk_ms=640, look_ahead_ms=680, commit_risk=0.008),
}


_PAIRS: dict[str, Any] = {"max_characters": 300, "max_items": 1000, "has_pairs": True}


def _setting(default: Any, help: str, metavar: str | None = None, **facts: Any) -> Any:
    """A field of `StreamSettings` that users may set. The arguments are those of `Setting`."""
    return field(default=default, metadata={"help": help, "metavar": metavar, **facts})


@dataclass(frozen=True)
class StreamSettings:
    """The settings in force. Build one with `resolve`, which applies the preset and checks the limits."""

    sample_rate: int = _setting(
        SAMPLE_RATE, "Samples a second.", limits=(MIN_SAMPLE_RATE, MAX_SAMPLE_RATE), has_flag=False
    )
    language: str | None = _setting(
        None,
        "The spoken language, such as en, zh-TW or English. A list such as de,fr detects among those. "
        "Default: the model's own, or else it is detected.",
        "CODE",
        joins_list=True,
    )
    likely_language: str | None = _setting(
        None,
        "Languages that detection favours, such as de or de,fr. Default in transcribe and listen: "
        "your locale's.",
        "CODE",
        joins_list=True,
    )
    script: str | None = None  # Hans or Hant, for Chinese. Users set it through a language such as zh-TW
    latency: str = _setting(
        "balanced", "A preset that trades delay against errors.", "PRESET", choices=tuple(PRESETS)
    )
    chunk_ms: int = _setting(
        None,
        "The audio that each step encodes. Default: set by the latency preset.",
        "MS",
        limits=(160, 1280),
        step=FRAME_MS,
    )
    look_ahead_ms: int = _setting(
        None,
        "The audio after a chunk that the encoder also sees. Default: set by the latency preset.",
        "MS",
        limits=(0, 1280),
        step=FRAME_MS,
    )
    commit_risk: float = PRESETS["balanced"].commit_risk  # users set it through `latency`
    prompt: str = _setting(
        "",
        "Text that is taken to come before the audio. It sets the subject and the style.",
        "TEXT",
        max_characters=1000,
    )
    keyterms: tuple[str, ...] = _setting(
        (),
        "A name or phrase that recognition favours, spelled as you want it written.",
        "TERM",
        max_characters=100,
        max_items=1000,
    )
    endpoint_ms: int = _setting(600, "The pause that closes a segment.", "MS", limits=(100, 10_000))
    vad: bool = _setting(True, "Skip silence and close segments at pauses.")
    vad_threshold: float = _setting(0.5, "How sure the voice detector must be of speech.", "P", limits=(0, 1))
    turns: bool = _setting(False, "End a turn when the speaker has finished, and not at every pause.")
    turn_wait_ms: int = _setting(
        2000, "The pause that ends a turn even if the speaker seems unfinished.", "MS", limits=(200, 10_000)
    )
    turn_threshold: float = _setting(
        0.8, "A turn ends at once if the speaker has finished with this probability.", "P", limits=(0.3, 1)
    )
    revise: bool = _setting(
        False, "After each pause, transcribe the speech again for a better text (the second pass)."
    )
    numerals: bool = _setting(False, "Write spoken numbers as digits.")
    dictation: bool = _setting(False, "Write spoken punctuation and layout, such as comma and new line.")
    dictation_commands: tuple[str, ...] = _setting(
        (),
        r"Your own spoken phrase for a punctuation mark or a symbol, such as slash=/ or next=\n.",
        "PHRASE=MARK",
        **_PAIRS,
    )
    replace: tuple[str, ...] = _setting(
        (), "Replace a phrase in the text. It is matched in any case.", "FROM=TO", **_PAIRS
    )
    fillers: bool | None = _setting(None, "Keep um and uh. Default: yes, except in dictation.")
    profanity_filter: bool = _setting(False, "Mask swear words with asterisks.")
    speakers: bool = _setting(False, "Give every word the number of its speaker.")
    max_speakers: int = _setting(
        MAX_SPEAKERS, "The most speakers to tell apart. It turns speakers on.", "N", limits=(1, MAX_SPEAKERS)
    )
    translate: bool = _setting(False, "Translate to English too.")
    multichannel: bool = _setting(False, "Transcribe each channel separately.")
    channels: int = _setting(
        1,
        "How many channels raw audio has. With multichannel, the default is 2.",
        limits=(1, MAX_STREAM_CHANNELS),
        has_flag=False,
    )

    def __post_init__(self) -> None:
        if self.turns and not self.vad:
            raise SettingsError("turns are judged at pauses, so they need vad")

    @property
    def fixed_language(self) -> str | None:
        """The stream's one language, or None if the language is detected."""
        return None if "," in (self.language or "") else self.language

    @property
    def language_tag(self) -> str | None:
        """The language with its script, such as zh-Hant."""
        return self.language and self.language.replace("zh", f"zh-{self.script}" if self.script else "zh")

    @property
    def judges_pauses(self) -> bool:
        """Whether the text decides how long a pause must last to close a segment."""
        return self.turns or self.numerals

    @property
    def for_translation(self) -> "StreamSettings":
        """These settings without those that are about the words of the spoken language."""
        return replace(self, prompt="", keyterms=(), numerals=False, script=None)

    @property
    def drops_fillers(self) -> bool:
        return self.dictation if self.fillers is None else not self.fillers

    @property
    def rewrites(self) -> bool:
        """Whether any setting rewrites the text after it has been recognised."""
        has_own = bool(self.replace or self.dictation_commands)
        return has_own or self.dictation or self.drops_fillers or self.profanity_filter

    @property
    def uses_voices(self) -> bool:
        """Whether the speaker model tells speakers apart. With multichannel, each channel is a speaker."""
        return self.speakers and not self.multichannel

    @property
    def channels_apart(self) -> int | None:
        """How many channels are recognised separately, or None if they are mixed into one."""
        return self.channels if self.multichannel else None

    @classmethod
    def resolve(cls, **given: Any) -> "StreamSettings":
        """Checks the given settings. One that is absent or None takes the preset's value, or its default."""
        if unknown := [name for name in given if name not in SETTINGS]:
            raise TypeError(f"unknown setting {unknown[0]!r}: choose from {', '.join(SETTINGS)}")
        checked = {name: SETTINGS[name].check(value) for name, value in given.items() if value is not None}
        checked.setdefault("channels", 2 if checked.get("multichannel") else 1)
        checked.setdefault("speakers", "max_speakers" in checked)
        return cls(**vars(PRESETS[checked.get("latency", cls.latency)]) | checked)


@dataclass(frozen=True)
class Setting:
    """What is known of one setting, for checking a value and for making its flag and query parameter."""

    name: str
    kind: Any  # int, float, str or bool. For a list, it is the type of the items
    default: Any
    help: str
    metavar: str | None  # what a flag's help calls the value
    limits: tuple[Any, Any] = (0, 0)  # the range of a number
    step: int = 1  # a whole number must be a multiple of this
    choices: tuple[str, ...] = ()
    max_characters: int = 0  # the limit for a text, or for each item of a list. 0 means no limit
    max_items: int = 0  # the limit for a list. 0 means that the setting is not a list
    has_flag: bool = True
    joins_list: bool = False  # a list of texts is accepted too, and joined with commas
    has_pairs: bool = False  # its items are FROM=TO, and a mapping may stand for them

    def check(self, value: Any) -> Any:
        if self.joins_list and isinstance(value, list | tuple) and all(isinstance(x, str) for x in value):
            value = ",".join(value)
        if not self.max_items:
            return self._check_one(value)
        if self.has_pairs and isinstance(value, Mapping):
            value = list(map(self._join_pair, value.items()))
        if not isinstance(value, list | tuple) or not all(isinstance(item, str) for item in value):
            kind = f"a mapping or a list of {self.metavar}" if self.has_pairs else "a list of"
            raise SettingsError(f"{self.name} must be {kind} texts, not {value!r:.40}")
        items = list(dict.fromkeys(filter(None, map(tidied, value))))
        if len(items) > self.max_items:
            raise SettingsError(f"{self.name} has {len(items)} items: the limit is {self.max_items}")
        return tuple(map(self._check_one, items))

    def _join_pair(self, pair: tuple[Any, Any]) -> str:
        if not all(isinstance(side, str) for side in pair) or "=" in pair[0]:
            raise SettingsError(f"{self.name} must map a phrase without = to a text, not {pair!r:.60}")
        phrase, text = pair
        if self.name == "dictation_commands":  # a mark's spaces and line breaks must survive `tidied`
            text = text.replace("\n", r"\n").replace(" ", r"\s")
        return f"{phrase}={text}"

    def _check_pair(self, item: str) -> None:
        phrase = split_pair(item)[0]
        if "=" not in item or not any(map(str.isalnum, phrase)):
            raise SettingsError(
                f"{self.name} takes {self.metavar}, with a word before the =, not {item!r:.60}"
            )
        if len(phrase) > MAX_PHRASE_CHARACTERS:
            limit = f"the limit is {MAX_PHRASE_CHARACTERS}"
            raise SettingsError(f"a phrase of {self.name} has {len(phrase)} characters: {limit}")
        if re.search(r"[\x00-\x1f\x7f-\x9f]", item):
            raise SettingsError(f"{self.name} takes no control characters: {item!r:.60}")

    def _check_one(self, value: Any) -> Any:
        if self.kind is str and not isinstance(value, str):
            raise SettingsError(f"{self.name} must be text, not {value!r:.40}")
        if self.choices and value not in self.choices:
            raise SettingsError(f"unknown {self.name} {value!r}: choose {', '.join(self.choices)}")
        if self.max_characters and len(value) > self.max_characters:
            what = f"one of the {self.name}" if self.max_items else self.name
            what = f"an item of {self.name}" if self.has_pairs else what
            raise SettingsError(f"{what} has {len(value)} characters: the limit is {self.max_characters}")
        if self.has_pairs:
            self._check_pair(value)
        if self.kind not in (int, float):
            return value
        low, high = self.limits
        number, name = (Integral, "whole number") if self.kind is int else (Real, "number")
        if isinstance(value, bool) or not isinstance(value, number) or not low <= self.kind(value) <= high:
            raise SettingsError(f"{self.name} must be a {name} from {low} to {high}, not {value!r}")
        if self.step > 1 and value % self.step:
            raise SettingsError(f"{self.name} must be a multiple of {self.step}, not {value}")
        return self.kind(value)


def split_pair(item: str) -> tuple[str, str]:
    phrase, _, text = item.partition("=")
    return phrase.strip(), text.strip()


def tidied(item: str) -> str:
    """The text with single spaces, no lone surrogates, and its accents composed as Whisper writes them."""
    return unicodedata.normalize("NFC", " ".join(item.encode(errors="ignore").decode().split()))


# A field's kind is the first argument of its type, such as `str` for `str | None`, or else the type itself.
SETTINGS = {
    each.name: Setting(each.name, (*get_args(each.type), each.type)[0], each.default, **each.metadata)
    for each in fields(StreamSettings)
    if each.metadata
}
LIST_SETTINGS = tuple(name for name, setting in SETTINGS.items() if setting.max_items)
PAIR_SETTINGS = tuple(name for name, setting in SETTINGS.items() if setting.has_pairs)
# A client uses these names to add to a server's own lists. The plain names would replace those lists.
EXTRAS = {"extra_keyterms": "keyterms", "extra_replace": "replace"}
BEAM_SIZE = Setting("beam_size", int, 1, "Hypotheses kept by --offline.", "N", limits=(1, 16))

# These can change in mid-stream.
CHANGEABLE = (
    "look_ahead_ms",
    "chunk_ms",
    "language",
    "prompt",
    "keyterms",
    "endpoint_ms",
    "turns",
    "turn_wait_ms",
    "turn_threshold",
    "numerals",
    "dictation",
    "dictation_commands",
    "replace",
    "fillers",
    "profanity_filter",
)


def check_changes(**given: Any) -> dict[str, Any]:
    """Checks the arguments of a `configure`, and returns those that are not None."""
    if not given.keys() <= set(CHANGEABLE):
        raise SettingsError(f"configure can change only {', '.join(CHANGEABLE)}")
    return {name: SETTINGS[name].check(value) for name, value in given.items() if value is not None}


def needs_stream(settings: Mapping[str, Any]) -> bool:
    """Whether any of these settings makes sense only for a live stream."""
    timing = ("latency", "chunk_ms", "look_ahead_ms", "endpoint_ms", "turn_wait_ms", "turn_threshold")
    is_timed = any(settings.get(name) is not None for name in timing)
    return is_timed or bool(settings.get("turns") or settings.get("revise")) or settings.get("vad") is False


def check_mode(settings: Mapping[str, Any], offline: bool, beam_size: int) -> None:
    """Refuses settings that need the offline baseline without it, and those that need a stream with it."""
    if beam_size != 1 and not offline:
        raise SettingsError("beam search is for the offline baseline only")
    if beam_size != 1 and settings.get("keyterms"):
        raise SettingsError("keyterms need a beam size of 1: give beam search a prompt instead")
    if settings.get("revise") and offline:
        raise SettingsError("revise is for live streams only: the offline baseline has one pass")
    if settings.get("voices") is not None and offline:
        raise SettingsError("voices are not for the offline baseline")
    if settings.get("turns") and offline:
        raise SettingsError("turns are for live streams only")
    if settings.get("multichannel") and offline:
        raise SettingsError("multichannel is not for the offline baseline, which mixes the channels")
