"""`ced transcribe`: files or standard input to text, JSON or subtitles."""

from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import ced
from ced.cli import options
from ced.cli.options import plain
from ced.errors import SettingsError
from ced.settings import BEAM_SIZE, StreamSettings, check_mode

if TYPE_CHECKING:
    from ced.model import Model


@options.with_flags(
    loading=options.model_flags(), settings=options.recognition_flags(), raw=options.raw_input_flags()
)
def command(
    *,
    files: Annotated[
        list[str], typer.Argument(metavar="FILE...", help="Audio or video. - is standard input.")
    ],
    format: options.Format = None,
    output: options.OutputFile = None,
    output_dir: Annotated[Path | None, plain("Write a file for each input into this folder.", "DIR")] = None,
    audio_track: options.AudioTrack = None,
    realtime: Annotated[bool, plain("Read at the pace of speech.", None, "--realtime")] = False,
    offline: Annotated[bool, plain("Use stock Whisper on 30 s windows.", None, "--offline")] = False,
    beam_size: Annotated[int, plain(BEAM_SIZE.help, "N", min=1, max=BEAM_SIZE.limits[1])] = 1,
    quiet: Annotated[bool, plain("Show no progress.", None, "--quiet", "-q")] = False,
    paragraphs: options.Paragraphs = False,
    raw: options.Values,
    loading: options.Values,
    settings: options.Values,
) -> None:
    """Transcribe audio or video files."""
    from ced.cli import destinations
    from ced.cli.file_run import FileRun
    from ced.cli.inputs import RawInput
    from ced.cli.output import View

    if beam_size > 1 and not offline:
        raise SettingsError("--beam-size needs --offline: a live stream keeps one hypothesis")
    if realtime and offline:
        raise SettingsError("--realtime and --offline do not go together: offline Whisper is not live")
    settings["revise"] = options.revises(settings["revise"], None if offline else loading["reviser"])
    if settings["revise"] and offline:
        raise SettingsError("--revise and --offline do not go together: offline Whisper has one pass")
    check_mode(settings, offline, beam_size)
    StreamSettings.resolve(**settings)  # a slip in a flag does not wait for the model
    chosen_format, targets = destinations.plan(files, format, output, output_dir)
    options.imply_speakers(settings, chosen_format)
    options.favour_locale(settings)

    @cache
    def load_model() -> "Model":
        loaded = ced.load(loading.pop("model"), **loading)
        loaded.stream(**settings)  # only the model knows its languages
        if realtime:
            loaded.warm_up()
        return loaded

    keywords = settings | {"offline": offline, "beam_size": beam_size}
    view = View.of(chosen_format, settings, paragraphs)
    header = RawInput(**raw).header(files)
    run = FileRun(load_model, keywords, view, header, audio_track, realtime=realtime, quiet=quiet)
    raise typer.Exit(run.transcribe_all(files, targets))
