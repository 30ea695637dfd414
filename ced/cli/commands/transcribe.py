"""`ced transcribe`: files or standard input to text, JSON or subtitles."""

from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ced.cli import options
from ced.errors import SettingsError
from ced.settings import StreamSettings

if TYPE_CHECKING:
    from ced.model import Model

MAX_BEAM_SIZE = 16


@options.with_flags(loading=options.model_flags(), settings=options.recognition_flags())
def command(
    *,
    files: Annotated[
        list[str], typer.Argument(metavar="FILE...", help="Audio or video. - is standard input.")
    ],
    format: options.Format = None,
    output: options.OutputFile = None,
    output_dir: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write a file for each input into this folder.")
    ] = None,
    realtime: Annotated[bool, typer.Option("--realtime", help="Read at the pace of speech.")] = False,
    offline: Annotated[bool, typer.Option("--offline", help="Use stock Whisper on 30 s windows.")] = False,
    beam_size: Annotated[
        int, typer.Option(metavar="N", min=1, max=MAX_BEAM_SIZE, help="Hypotheses kept by --offline.")
    ] = 1,
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Show no progress.")] = False,
    loading: options.Values,
    settings: options.Values,
) -> None:
    """Transcribe audio or video files."""
    from ced.cli import destinations
    from ced.cli.file_run import FileRun

    if beam_size > 1 and not offline:
        raise SettingsError("--beam-size needs --offline: a live stream keeps one hypothesis")
    if realtime and offline:
        raise SettingsError("--realtime and --offline do not go together: offline Whisper is not live")
    StreamSettings.resolve(**settings)  # a slip in a flag does not wait for the model
    chosen_format = destinations.choose_format(format, output)
    targets = destinations.plan(files, chosen_format, output, output_dir)

    @cache
    def load_model() -> "Model":
        loaded = options.load_model(**loading)
        loaded.stream(**settings)  # only the model knows its languages
        if realtime:
            loaded.warm_up()
        return loaded

    run = FileRun(
        load_model,
        settings | {"offline": offline, "beam_size": beam_size},
        format=chosen_format,
        realtime=realtime,
        quiet=quiet,
    )
    raise typer.Exit(run.transcribe_all(files, targets))
