"""Flags that several commands share.

The recognition flags are generated from `SETTINGS`, so a new setting needs no code here. They and the model's
flags can also be set by a CED_* environment variable.
"""

import csv
import inspect
import locale
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields
from enum import StrEnum
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from ced.audio.units import MAX_STREAM_CHANNELS
from ced.errors import SettingsError
from ced.settings import LIST_SETTINGS, MAX_SPEAKERS, SETTINGS, Setting, tidied
from ced.text.languages import WHISPER_CODES, language_code

DEFAULT_MODEL = "base"
MAX_NAME_CHARACTERS = 40  # so that a speaker's name fits on a subtitle's line

Flags = dict[str, tuple[Any, Any]]  # by parameter name: an annotation for Typer, and the default
Values = dict[str, Any]  # the values given for a group of flags, by parameter name

MAX_LIST_FILE_BYTES = 1 << 20

# The header row of a spreadsheet of pairs, such as From,To.
_HEADER = re.compile(
    r"(from|phrase|find|search|old|original|spoken|heard|wrong|word)s?\s*="
    r"\s*(to|mark|replace|replace with|replacement|new|written|right|correct)s?",
    re.IGNORECASE,
)


def with_flags(**groups: Flags) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """A decorator that replaces each named parameter of a command by a group of flags.

    Typer builds a command's flags from its signature, so the decorated function gets a longer signature. The
    original parameter receives the group's values as one dict.
    """

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @wraps(command)
        def run(**given: Any) -> None:
            values = {group: {name: given.pop(name) for name in flags} for group, flags in groups.items()}
            for group in values.values():
                _merge_list_files(group)
            command(**given, **values)

        expanded: Flags = {}
        for each in inspect.signature(command).parameters.values():
            expanded |= groups.get(each.name, {each.name: (each.annotation, each.default)})
        parameters = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=annotation, default=default)
            for name, (annotation, default) in expanded.items()
        ]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {each.name: each.annotation for each in parameters}
        return run

    return decorate


def _merge_list_files(values: Values) -> None:
    """Replaces each value such as `keyterms_file` by adding that file's items to `keyterms`."""
    for name in LIST_SETTINGS:
        if path := values.pop(f"{name}_file", None):
            from_flags, from_file = values[name] or [], read_items(path, SETTINGS[name])
            # The later of two pairs for one phrase wins, so pairs from flags go last.
            values[name] = from_file + from_flags if SETTINGS[name].has_pairs else from_flags + from_file


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def field_flags(record: Any, options: dict[str, Any]) -> Flags:
    """Makes a flag of each dataclass field that `options` names, with the field's type and default."""
    known = {each.name: each for each in fields(record)}
    return {name: (Annotated[known[name].type, each], known[name].default) for name, each in options.items()}


def option(text: str, metavar: str | None = None, *spellings: str, **extra: Any) -> Any:
    """A flag that has no CED_* variable. Without `spellings`, it is named after its parameter."""
    return typer.Option(*spellings, help=text, metavar=metavar, **extra)


def env_option(flag: str, text: str, panel: str | None, metavar: str | None = None, **extra: Any) -> Any:
    """A flag that also reads the CED_* variable of its name."""
    variable = "CED_" + flag.split("/")[0].removeprefix("--").replace("-", "_").upper()
    return typer.Option(
        flag, help=text, envvar=variable, show_envvar=False, metavar=metavar, rich_help_panel=panel, **extra
    )


Model = Annotated[
    str,
    env_option(
        "--model", "tiny, base, small, a Whisper id on the Hugging Face hub, or a folder.", "Model", "NAME"
    ),
]
Adapter = Annotated[
    str | None,
    env_option(
        "--adapter",
        "An adapter file, which tunes the model for streaming, or none. Default: the shipped one.",
        "Model",
        "PATH",
    ),
]
Reviser = Annotated[
    str | None,
    env_option(
        "--reviser", "A second model, such as turbo, for finished files and for --revise.", "Model", "NAME"
    ),
]
SpeakerModel = Annotated[
    str | None,
    env_option(
        "--speaker-model", "An ONNX model for --speakers. By default one is downloaded.", "Model", "PATH"
    ),
]
Device = Annotated[
    str | None, env_option("--device", "cpu, cuda, cuda:N or mps. Default: cpu.", "Model", "NAME")
]
Precision = Annotated[
    str | None,
    env_option("--precision", "int8, fp16 or fp32. Default: int8 on CPU, fp16 on CUDA.", "Model", "TYPE"),
]
Threads = Annotated[
    int | None, env_option("--threads", "CPU threads for each operation of the model.", "Model", "N", min=1)
]
_WORKERS_HELP = "Pairs of encoder and decoder threads. Default: one pair for every two cores, up to 2."
Workers = Annotated[int | None, env_option("--workers", _WORKERS_HELP, "Model", "N", min=1, max=64)]

ApiKey = Annotated[
    str | None, env_option("--api-key", "The server's key. CED_API_KEY also sets it.", None, "KEY")
]
FormatName = StrEnum("FormatName", "text txt json jsonl srt vtt tsv rttm")
_FORMAT_HELP = "text (or txt), json, jsonl, srt, vtt, tsv or rttm. Default: the suffix of --output, or text."
# It is a list in every command, so that a second --format is refused where only one is allowed.
Format = Annotated[
    list[FormatName] | None, option(_FORMAT_HELP, "NAME", "--format", "-f", case_sensitive=False)
]
AudioTrack = Annotated[
    int | None, option("The audio track to use, counted from 1. Default: a track with speech.", "N", min=1)
]
Paragraphs = Annotated[
    bool, option("In plain text, start a new paragraph at each long pause.", None, "--paragraphs")
]
Timestamps = Annotated[
    bool, option("In plain text, start each paragraph with its time.", None, "--timestamps")
]
_NAMES_HELP = "Names such as Doctor,Patient, in the order that they first speak. It turns --speakers on."
SpeakerNames = Annotated[str | None, option(_NAMES_HELP, "NAMES")]
OutputFile = Annotated[
    Path | None, option("Write to this file instead of standard output.", "FILE", "--output", "-o")
]


def model_flags(threads: int | None = None) -> Flags:
    """Flags for the arguments of `ced.load`. Its argument `name` is called `model` here."""
    return {
        "model": (Model, DEFAULT_MODEL),
        "adapter": (Adapter, None),
        "reviser": (Reviser, None),
        "speaker_model": (SpeakerModel, None),
        "device": (Device, None),
        "precision": (Precision, None),
        "threads": (Threads, threads),
    }


def raw_input_flags() -> Flags:
    panel: dict[str, Any] = {"rich_help_panel": "Raw samples on standard input"}
    low, high = SETTINGS["sample_rate"].limits
    encoding = option("s16le (the default), f32le, mulaw or alaw.", "NAME", case_sensitive=False, **panel)
    rate = option("The sample rate. Raw samples need it.", "HZ", min=low, max=high, **panel)
    channels = option("The number of channels. Default: 1.", "N", min=1, max=MAX_STREAM_CHANNELS, **panel)
    return {
        "sample_rate": (Annotated[int | None, rate], None),
        "encoding": (Annotated[Literal["s16le", "f32le", "mulaw", "alaw"] | None, encoding], None),
        "channels": (Annotated[int | None, channels], None),
    }


def recognition_flags(*, leave_out: tuple[str, ...] = (), remote: bool = False) -> Flags:
    """Flags for the keywords of `Model.stream`.

    A flag that is not given has the value None. The exception is a switch that is on by default, such as
    --vad, which is True. With `remote`, that is None too, so that the server's own default applies.
    """
    flags: Flags = {}
    for name, setting in SETTINGS.items():
        if setting.has_flag and name not in leave_out:
            flags[name] = _recognition_flag(setting, remote)
            if setting.max_items:
                flags[f"{name}_file"] = _file_flag(setting)
    return flags


def revises(switch: bool | None, reviser: str | None) -> bool:
    """Whether the second pass runs. --revise or --no-revise decides, and otherwise --reviser turns it on."""
    return bool(reviser) if switch is None else switch


def speaker_names(text: str | None) -> dict[int, str]:
    """Returns the names by speaker number.

    They are read as a row of CSV, so a quoted name may hold a comma, and an empty cell leaves that speaker
    unnamed.
    """
    names = [name.strip() for name in next(csv.reader([tidied(text or "")], skipinitialspace=True))]
    if text and not any(names):
        raise SettingsError("--speaker-names has no name: give them as in Doctor,Patient")
    if len(names) > MAX_SPEAKERS:
        raise SettingsError(f"--speaker-names has {len(names)} names: the limit is {MAX_SPEAKERS}")
    if (longest := max(map(len, names), default=0)) > MAX_NAME_CHARACTERS:
        raise SettingsError(f"a speaker's name has {longest} characters: the limit is {MAX_NAME_CHARACTERS}")
    return {number: name for number, name in enumerate(names) if name}


def imply_speakers(settings: Values, *formats: str, named: bool = False) -> None:
    """Turns `speakers` on if another flag needs it. `named` says that --speaker-names was given."""
    if settings["speakers"] is False and (named or "rttm" in formats):
        what = "--speaker-names" if named else "RTTM"
        raise SettingsError(f"{what} says who spoke, so it does not go with --no-speakers")
    if settings["speakers"] is None and (named or "rttm" in formats or settings["max_speakers"]):
        settings["speakers"] = True


def favour_locale(settings: Values) -> None:
    """Makes the locale's language the likely one, if none was given and Whisper knows it."""
    with suppress(ValueError):  # a locale that Python cannot read
        code = language_code(locale.getlocale()[0])
        if settings["likely_language"] is None and code in WHISPER_CODES:
            settings["likely_language"] = code


def _file_flag(setting: Setting) -> tuple[Any, Any]:
    flag, text = flag_of(f"{setting.name}_file"), f"A text file with one {setting.metavar} on each line."
    return Annotated[Path | None, env_option(flag, text, "Recognition", "FILE")], None


def _recognition_flag(setting: Setting, remote: bool) -> tuple[Any, Any]:
    flag, default = flag_of(setting.name), None
    if setting.max_items:  # a list has no variable, since Typer would split it at spaces
        repeated = option(
            _help(setting), setting.metavar, flag.removesuffix("s"), rich_help_panel="Recognition"
        )
        return Annotated[list[str] | None, repeated], None
    if setting.kind is bool:
        flag = f"{flag}/--no-{flag[2:]}"
        default = True if setting.default and not remote else None
    declared = env_option(flag, _help(setting), "Recognition", setting.metavar)
    return Annotated[setting.kind | None, declared], default


def _help(setting: Setting) -> str:
    sentences = [setting.help]
    if setting.choices:
        sentences.append(f"One of {', '.join(setting.choices)}.")
    if setting.kind in (int, float):
        steps = f", in steps of {setting.step}" if setting.step > 1 else ""
        sentences.append(f"From {setting.limits[0]} to {setting.limits[1]}{steps}.")
    if setting.max_characters:
        sentences.append(f"Up to {setting.max_characters} characters.")
    if setting.max_items:
        sentences.append(f"Repeat the flag for more, up to {setting.max_items}.")
    if setting.kind is not bool and setting.default not in (None, "", ()):
        sentences.append(f"Default: {setting.default}.")
    return " ".join(sentences)


def read_items(path: Path, setting: Setting) -> list[str]:
    """Reads the items of a list setting from a file, as an editor or a spreadsheet saves it."""
    from ced.data.textfiles import read_text

    lines = read_text(path, MAX_LIST_FILE_BYTES).split("\n")
    if not setting.has_pairs:
        return lines
    separators = "=\t,;" if path.suffix.lower() == ".csv" else "=\t"
    pairs: list[str] = []
    for number, line in enumerate(lines, 1):
        if line.lstrip(' \t"').startswith("#") or not line.strip(separators + ' "'):
            continue
        try:
            separator = _separator(line, separators)
            is_row = separator != "="
            items = setting.check([_from_row(line, separator) if is_row else _from_text(line)])
        except SettingsError as error:
            raise SettingsError(f"{path}, line {number}: {error}") from None
        may_be_header = is_row and not pairs
        pairs += [item for item in items if not (may_be_header and _HEADER.fullmatch(item))]
    return pairs


def _separator(line: str, separators: str) -> str:
    """The first of `separators` outside quotes, or else the first = or tab anywhere, or else =."""
    found = re.match(rf'(?:"[^"]*"|[^"])*?([{separators}])', line) or re.search("([=\t])", line)
    return found[1] if found else "="


def _from_text(line: str) -> str:
    """Converts `a => b` and `"a" = "b"`, which other programs write, to `a=b`."""
    line = re.sub(r"^([^=]*) => ", r"\1=", line)
    quoted = re.fullmatch(r'\s*"([^"=]*)"\s*=\s*"([^"]*)"\s*', line)
    return f"{quoted[1]}={quoted[2]}" if quoted else line


def _from_row(line: str, separator: str) -> str:
    cells = line.split(separator)
    with suppress(csv.Error):  # an unmatched quote is ordinary text
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True, strict=True))
    phrase, *others = cells
    if len(texts := [cell for cell in others if cell.strip()]) > 1:
        raise SettingsError(f"a row needs two columns, and this one has {len(texts) + 1}")
    if "=" in phrase:
        raise SettingsError(f"a phrase cannot hold =, as {phrase!r:.60} does")
    return f"{phrase}={''.join(texts)}"
