"""`ced listen`: the microphone, recognised here or by a server."""

from typing import Annotated

import typer

from ced.cli import options
from ced.settings import SETTINGS, StreamSettings


@options.with_flags(loading=options.model_flags(), settings=options.recognition_flags())
def command(
    *,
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
    loading: options.Values,
    settings: options.Values,
) -> None:
    """Transcribe the microphone until Ctrl-C."""
    from ced.audio.io.microphone import choose_device, input_devices
    from ced.cli import destinations, microphone_run

    if list_devices:
        microphone_run.print_devices(input_devices())
        return
    StreamSettings.resolve(**settings)  # a slip in a flag does not wait for the model
    chosen_format = destinations.choose_format(format, output)
    [target] = destinations.plan([destinations.STANDARD_INPUT], chosen_format, output, None)
    run = microphone_run.MicrophoneRun(choose_device(input_devices(), microphone), chosen_format, target)
    if url:
        untouched = [
            name
            for name, each in SETTINGS.items()
            if each.kind is bool and settings.get(name) == each.default
        ]
        run.listen_through(url, api_key, settings | dict.fromkeys(untouched))  # the server's switches hold
    else:
        run.listen_with(options.load_model(**loading), settings)
