"""`ced transcribe`: files, folders or standard input to text, JSON or subtitles."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import ced
from ced.cli import options
from ced.cli.options import option
from ced.errors import SettingsError
from ced.settings import BEAM_SIZE, StreamSettings, check_mode, needs_stream

if TYPE_CHECKING:
    from ced.model import Model

_OUTPUT_DIR_HELP = "Write a file for each recording into this folder. --format may then be repeated."
_LIVE_HELP = "Transcribe a file as a live stream would, which makes more errors."
_SKIP_HELP = "Keep the complete transcripts in --output-dir, and write only the rest."


@options.with_flags(
    loading=options.model_flags(), settings=options.recognition_flags(), raw=options.raw_input_flags()
)
def command(
    *,
    files: Annotated[
        list[str],
        typer.Argument(metavar="FILE", help="Audio or video files, folders, or - for standard input."),
    ],
    format: options.Format = None,
    output: options.OutputFile = None,
    output_dir: Annotated[Path | None, option(_OUTPUT_DIR_HELP, "DIR")] = None,
    skip_existing: Annotated[bool, option(_SKIP_HELP, None, "--skip-existing")] = False,
    audio_track: options.AudioTrack = None,
    live: Annotated[bool, option(_LIVE_HELP, None, "--live")] = False,
    realtime: Annotated[
        bool, option("Like --live, but read the file at the pace of speech.", None, "--realtime")
    ] = False,
    offline: Annotated[
        bool, option("Use stock Whisper on 30 s windows, as a baseline.", None, "--offline")
    ] = False,
    beam_size: Annotated[int, option(BEAM_SIZE.help, "N", min=1, max=BEAM_SIZE.limits[1])] = 1,
    quiet: Annotated[bool, option("Show no progress and no summary.", None, "--quiet", "-q")] = False,
    paragraphs: options.Paragraphs = False,
    timestamps: options.Timestamps = False,
    speaker_names: options.SpeakerNames = None,
    raw: options.Values,
    loading: options.Values,
    settings: options.Values,
) -> None:
    """Transcribe audio or video files, or folders of them."""
    from ced.cli import destinations
    from ced.cli.file_run import FileRun, Job
    from ced.cli.inputs import RawInput, find_recordings, is_streamed
    from ced.cli.output import View

    if beam_size > 1 and not offline:
        raise SettingsError("--beam-size needs --offline: only stock Whisper keeps several hypotheses")
    if (live or realtime) and offline:
        flag = "--live" if live else "--realtime"
        raise SettingsError(f"{flag} and --offline do not go together: offline Whisper is not live")
    if settings["revise"] and offline:
        raise SettingsError("--revise and --offline do not go together: offline Whisper has one pass")
    check_mode(settings, offline, beam_size)
    StreamSettings.resolve(**settings)  # reports a wrong flag before the model loads
    if output and output_dir:
        raise SettingsError("give --output or --output-dir, not both")
    if skip_existing and not output_dir:
        raise SettingsError("--skip-existing looks for transcripts in a folder: add --output-dir DIR")
    formats, names = destinations.chosen_formats(format, output), options.speaker_names(speaker_names)
    options.imply_speakers(settings, *formats, named=bool(names))
    options.favour_locale(settings)
    header = RawInput(**raw).header(files)
    live = live or realtime or "jsonl" in formats or needs_stream(settings)
    if settings["revise"] is False:  # otherwise the reviser would still transcribe finished recordings
        loading["reviser"] = None
    elif loading["reviser"] and not offline and (live or any(map(is_streamed, files))):
        settings["revise"] = live = True  # a stream uses the reviser only in its second pass

    found = find_recordings(files, output_dir)
    files = [file for file, _ in found.recordings]
    if output_dir:
        mirrored = destinations.plan_mirror(found.recordings, formats, output_dir)
        jobs = list(map(Job, files, mirrored))
    else:
        only_format, targets = destinations.plan(files, formats, output)
        jobs = [Job(file, {only_format: target}) for file, target in zip(files, targets, strict=True)]

    def load_model() -> "Model":
        loaded = ced.load(loading.pop("model"), **loading)
        loaded.stream(**settings)  # checks the language, which needs the model
        if realtime:
            loaded.warm_up()
        return loaded

    run = FileRun(
        load_model,
        settings | ({"offline": True, "beam_size": beam_size} if offline else {}),
        {name: View.of(name, settings, paragraphs, timestamps, names) for name in formats},
        header,
        audio_track,
        whole_windows=not (live or offline),
        realtime=realtime,
        quiet=quiet,
        resumable=bool(output_dir),
        skip_existing=skip_existing,
    )
    raise typer.Exit(run.transcribe_all(jobs, found))
