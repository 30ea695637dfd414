"""`ced send`: a recording to a running server."""

from collections.abc import Iterable
from contextlib import ExitStack
from itertools import takewhile
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ced.cli import options
from ced.cli.messages import print_note
from ced.cli.options import env_option, option
from ced.serving.config import DEFAULT_HOST, DEFAULT_PORT

if TYPE_CHECKING:
    from ced.audio.units import Samples
    from ced.cli.output import Output

File = Annotated[str, typer.Argument(help="An audio or video file, or - for standard input.", metavar="FILE")]
Url = Annotated[str, env_option("--url", "The server's address.", None, "URL")]
Fast = Annotated[
    bool, option("Send as fast as the server allows, or at the pace of speech.", None, "--fast/--realtime")
]
Reconnect = Annotated[
    float, option("How long to keep retrying after the connection is lost.", "SECONDS", min=0)
]


@options.with_flags(settings=options.recognition_flags(remote=True), raw=options.raw_input_flags())
def command(
    *,
    file: File,
    url: Url = f"ws://{DEFAULT_HOST}:{DEFAULT_PORT}",
    api_key: options.ApiKey = None,
    fast: Fast = False,
    format: options.Format = None,
    output: options.OutputFile = None,
    audio_track: options.AudioTrack = None,
    reconnect_seconds: Reconnect = 30.0,
    paragraphs: options.Paragraphs = False,
    timestamps: options.Timestamps = False,
    speaker_names: options.SpeakerNames = None,
    raw: options.Values,
    settings: options.Values,
) -> None:
    """Stream a recording to a server, and print the words as they come back."""
    import asyncio

    from ced.audio.arrays import in_real_time
    from ced.cli import destinations
    from ced.cli.inputs import RawInput, is_live, is_streamed, open_input
    from ced.cli.interrupt import stop_request
    from ced.cli.output import Output, View

    chosen_format, [target] = destinations.plan([file], format, output)
    names = options.speaker_names(speaker_names)
    options.imply_speakers(settings, chosen_format, named=bool(names))
    view = View.of(chosen_format, settings, paragraphs, timestamps, names)
    header = RawInput(**raw).header([file])
    live = not fast or is_streamed(file)
    with ExitStack() as resources:
        reader = resources.enter_context(
            open_input(file, bool(settings["multichannel"]), header, audio_track)
        )
        destination = None
        if target:
            destination = resources.enter_context(destinations.open_transcript(target, is_live(file)))
        stop = resources.enter_context(stop_request())
        blocks = reader if fast else in_real_time(reader, reader.sample_rate)
        with Output(view, file=file, destination=destination, live=live) as shown:
            asyncio.run(
                _send(
                    url,
                    takewhile(lambda block: not stop.is_set(), blocks),
                    shown,
                    sample_rate=reader.sample_rate,
                    channels=reader.channels,
                    api_key=api_key,
                    reconnect_seconds=reconnect_seconds,
                    on_notice=lambda notice: _report(notice, shown, with_lag=not fast),
                    **settings,
                )
            )
        if stop.is_set():
            raise KeyboardInterrupt  # exits with 130, and leaves the unfinished text in a .partial file


async def _send(url: str, blocks: Iterable["Samples"], output: "Output", **client_options: Any) -> None:
    from ced.serving.client import stream_events

    async for event in stream_events(url, blocks, **client_options):
        output.write(event)


def _report(notice: dict[str, Any], output: "Output", with_lag: bool) -> None:
    output.follow_progress(notice)
    match notice.get("type"):
        case "lag" if with_lag:
            line = f"the server is {notice['seconds']:.1f} s behind"
        case "reconnecting":
            line = f"{notice['reason']}: reconnecting"
        case "reconnected":
            line = f"reconnected, and sending again from {notice['resent_from']:.1f} s"
        case _:
            return
    print_note(line)
