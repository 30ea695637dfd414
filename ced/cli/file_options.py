"""Flags about recordings and their transcripts, which `transcribe`, `listen` and `send` share."""

from typing import Annotated, Literal

from ced.cli.options import plain

_FORMAT_HELP = "text (or txt), json, jsonl, srt, vtt or rttm. Default: by the name of --output, else text."
Format = Annotated[
    Literal["text", "txt", "json", "jsonl", "srt", "vtt", "rttm"] | None,
    plain(_FORMAT_HELP, "NAME", "--format", "-f", case_sensitive=False),
]
AudioTrack = Annotated[
    int | None, plain("Which audio track, counted from 1. Default: one that has speech.", "N", min=1)
]
