"""`ced listen`: the microphone, recognised here or by a server."""

from pathlib import Path
from typing import Annotated

import ced
from ced.cli import options
from ced.cli.options import option
from ced.errors import SettingsError
from ced.settings import SETTINGS, StreamSettings

# People pause before they say "comma". If that pause closed the segment, Whisper would already have ended it
# with a full stop, so dictation waits longer.
DICTATION_ENDPOINT_MS = 1500

_MICROPHONE_HELP = "A device's number, or part of its name. Default: the system's."
Microphone = Annotated[
    str | None,
    option(_MICROPHONE_HELP, "NAME", "--microphone", "--mic", envvar="CED_MICROPHONE", show_envvar=False),
]


@options.with_flags(loading=options.model_flags(), settings=options.recognition_flags())
def command(
    *,
    microphone: Microphone = None,
    list_devices: Annotated[bool, option("List the microphones and exit.", None, "--list-devices")] = False,
    url: Annotated[
        str | None,
        option("Send the audio to a ced server at this address, and load no model.", "URL", "--url"),
    ] = None,
    api_key: options.ApiKey = None,
    format: options.Format = None,
    output: options.OutputFile = None,
    paragraphs: options.Paragraphs = False,
    timestamps: options.Timestamps = False,
    speaker_names: options.SpeakerNames = None,
    save_audio: Annotated[Path | None, option("Keep the recording in this new WAV file.", "FILE")] = None,
    types: Annotated[bool, option("Type the text at the cursor, in any program.", None, "--type")] = False,
    hotkey: Annotated[
        str | None, option("Start and stop listening with these keys, such as ctrl+alt+d.", "KEYS")
    ] = None,
    loading: options.Values,
    settings: options.Values,
) -> None:
    """Transcribe the microphone until Ctrl-C."""
    from ced.audio.microphone import choose_device, input_devices
    from ced.cli import destinations
    from ced.cli.keyboard import Keyboard
    from ced.cli.microphone_run import MicrophoneRun, check_recording_name, print_devices
    from ced.cli.output import View

    if list_devices:
        print_devices(input_devices())
        return
    settings["revise"] = options.revises(settings["revise"], None if url else loading["reviser"])
    StreamSettings.resolve(**settings)  # reports a wrong flag before the model loads
    chosen_format, [target] = destinations.plan([destinations.STANDARD_INPUT], format, output)
    names = options.speaker_names(speaker_names)
    options.imply_speakers(settings, chosen_format, named=bool(names))
    if save_audio:
        check_recording_name(save_audio)
    if types and settings["multichannel"]:
        raise SettingsError("--type has one cursor, so it does not go with --multichannel")
    if settings["dictation"] and settings["endpoint_ms"] is None:
        settings["endpoint_ms"] = DICTATION_ENDPOINT_MS
    keyboard = Keyboard("--type" if types else "--hotkey", hotkey) if types or hotkey is not None else None
    run = MicrophoneRun(
        choose_device(input_devices(), microphone),
        View.of(chosen_format, settings, paragraphs, timestamps, names),
        target,
        bool(settings["multichannel"]),
        save_audio,
    )
    if keyboard:
        run.use_keyboard(keyboard, hotkey, View.of("text", settings, paragraphs) if types else None)
    if url:
        # Switches that the user left at their defaults are not sent, so the server's defaults apply.
        unchanged = [name for name in ("vad", "revise") if settings[name] == SETTINGS[name].default]
        run.listen_through(url, api_key, settings | dict.fromkeys(unchanged))
    else:
        options.favour_locale(settings)
        run.listen_with(ced.load(loading.pop("model"), **loading), settings)
