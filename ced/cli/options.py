"""Flags that several commands share. Those for the model and recognition also read a CED_* variable.

The defaults go in the command's signature: `model: Model = DEFAULT_MODEL`, `vad: Vad = True`, else None.
"""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

DEFAULT_MODEL = "base"


def option(flag: str, text: str, panel: str, metavar: str | None = None, **extra: Any) -> Any:
    """A flag that also reads the CED_* variable of its name."""
    variable = "CED_" + flag.split("/")[0].removeprefix("--").replace("-", "_").upper()
    return typer.Option(
        flag, help=text, envvar=variable, show_envvar=False, metavar=metavar, rich_help_panel=panel, **extra
    )


Model = Annotated[str, option("--model", "tiny, base, small, a Whisper hub id or a folder.", "Model", "NAME")]
Adapter = Annotated[
    str | None, option("--adapter", "An adapter file, or none. Default: the shipped one.", "Model", "PATH")
]
Device = Annotated[
    str | None, option("--device", "cpu, cuda, cuda:N or mps. Default: CUDA if present.", "Model", "NAME")
]
Precision = Annotated[
    str | None,
    option("--precision", "int8, fp16 or fp32. Default: int8 on CPU, fp16 on CUDA.", "Model", "TYPE"),
]
Threads = Annotated[int | None, option("--threads", "CPU threads for each operation.", "Model", "N", min=1)]

Language = Annotated[
    str | None,
    option(
        "--language",
        "Such as en, en-US or English. Default: the model's, else detect.",
        "Recognition",
        "CODE",
    ),
]
Latency = Annotated[
    str | None, option("--latency", "low, balanced (the default) or accurate.", "Recognition", "PRESET")
]
ChunkMs = Annotated[
    int | None,
    option("--chunk-ms", "Audio for each step, 160 to 1280. Overrides --latency.", "Recognition", "MS"),
]
LookAheadMs = Annotated[
    int | None,
    option(
        "--look-ahead-ms", "Audio seen past a chunk, 0 to 1280. Overrides --latency.", "Recognition", "MS"
    ),
]
Prompt = Annotated[
    str | None, option("--prompt", "Names and terms to expect, in their spelling.", "Recognition", "TEXT")
]
EndpointMs = Annotated[
    int | None,
    option("--endpoint-ms", "The pause that closes a segment, 100 to 10000.", "Recognition", "MS"),
]
Vad = Annotated[bool, option("--vad/--no-vad", "Skip silence and close segments at pauses.", "Recognition")]

Format = Annotated[
    Literal["text", "json", "jsonl", "srt", "vtt"] | None,
    typer.Option(
        "--format",
        "-f",
        metavar="NAME",
        case_sensitive=False,
        help="text, json, jsonl, srt or vtt. Default: by the name of --output, else text.",
    ),
]
OutputFile = Annotated[
    Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write here instead of standard output.")
]


def recognition(
    language: str | None,
    latency: str | None,
    chunk_ms: int | None,
    look_ahead_ms: int | None,
    prompt: str | None,
    endpoint_ms: int | None,
    vad: bool,
) -> dict[str, Any]:
    """Arguments for `Model.stream`, checked now so that a slip in a flag does not wait for the model."""
    from ced.settings import StreamSettings

    settings: dict[str, Any] = {"language": language, "latency": latency, "prompt": prompt, "vad": vad}
    settings |= {"chunk_ms": chunk_ms, "look_ahead_ms": look_ahead_ms, "endpoint_ms": endpoint_ms}
    StreamSettings.resolve(**settings)
    return settings
