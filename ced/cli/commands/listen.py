"""`ced listen`: the microphone, recognised here or by a server."""

from typing import Annotated

import typer

import ced
from ced.cli import options


def command(
    microphone: Annotated[
        str | None,
        typer.Option(
            "--microphone",
            "--mic",
            envvar="CED_MICROPHONE",
            show_envvar=False,
            metavar="NAME",
            help="A device's number, or part of its name. Default: the system's.",
        ),
    ] = None,
    list_devices: Annotated[
        bool, typer.Option("--list-devices", help="List the microphones and exit.")
    ] = False,
    url: Annotated[
        str | None,
        typer.Option("--url", metavar="URL", help="Send the audio to this `ced serve`, and load no model."),
    ] = None,
    api_key: Annotated[
        str | None, typer.Option(envvar="CED_API_KEY", metavar="KEY", help="The key for --url.")
    ] = None,
    format: options.Format = None,
    output: options.OutputFile = None,
    model: options.Model = options.DEFAULT_MODEL,
    adapter: options.Adapter = None,
    device: options.Device = None,
    precision: options.Precision = None,
    threads: options.Threads = None,
    language: options.Language = None,
    latency: options.Latency = None,
    chunk_ms: options.ChunkMs = None,
    look_ahead_ms: options.LookAheadMs = None,
    prompt: options.Prompt = None,
    endpoint_ms: options.EndpointMs = None,
    vad: options.Vad = True,
) -> None:
    """Transcribe the microphone until Ctrl-C."""
    from ced.audio.io.microphone import choose_device, input_devices
    from ced.cli import destinations, microphone_run

    if list_devices:
        microphone_run.print_devices(input_devices())
        return
    settings = options.recognition(language, latency, chunk_ms, look_ahead_ms, prompt, endpoint_ms, vad)
    chosen_format = destinations.choose_format(format, output)
    [target] = destinations.plan([destinations.STANDARD_INPUT], chosen_format, output, None)
    run = microphone_run.MicrophoneRun(choose_device(input_devices(), microphone), chosen_format, target)
    if url:
        run.listen_through(url, api_key, settings | {"vad": None if vad else False})
    else:
        run.listen_with(
            ced.load(model, device=device, adapter=adapter, threads=threads, precision=precision), settings
        )
