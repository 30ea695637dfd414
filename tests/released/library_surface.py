"""The Python interface as data: its names and signatures, and what its documented calls give."""

import asyncio
import dataclasses
import inspect
import pkgutil

import numpy as np
from as_a_user import EVERY_OPTION, EVERY_SETTING, SAMPLES, SETTINGS, public_bases, raised, read_int16
from superset import shape, shapes_by_type

import ced

# What the docs and the examples name, with the arguments that they show.
FUNCTIONS = {
    "ced:load": ["name", "device", "adapter", "threads", "precision", "reviser", "speaker_model"],
    "ced:Model.stream": [],
    "ced:Model.connect": [],
    "ced:Model.transcribe": ["source", "offline", "beam_size"],
    "ced:Model.events": ["source", "offline", "beam_size"],
    "ced.serving.client:connect": ["url", "api_key", "reconnect_seconds", "on_notice", "ssl"],
    "ced.serving.client:stream_events": ["url", "blocks"],
    "ced.audio.files:AudioReader": ["source"],
    "ced.audio.files:read_audio": ["source"],
    "ced.serving.ray_app:build": ["args"],
}
RECORDS = [
    *("SpeechStart", "Partial", "Commit", "Segment", "TurnEnd", "Revision", "Translation"),
    *("Flushed", "Configured", "Done", "Word"),
]
ERRORS = ["CedError", "AudioError", "SettingsError", "ModelError", "StreamClosedError"]
CHANGES = {"look_ahead_ms": 320, "chunk_ms": 240, "language": "en", "prompt": "", "keyterms": []}
CHANGES |= {"endpoint_ms": 600, "turns": False, "turn_wait_ms": 2000, "numerals": False}


def describe_names(model):
    return {
        "functions": {name: _describe_function(name, shown) for name, shown in FUNCTIONS.items()},
        "records": {name: _describe_record(getattr(ced, name)) for name in RECORDS},
        "errors": {name: public_bases(getattr(ced, name)) for name in ERRORS},
    }


def parameters_of(name):
    """A stream's settings may be taken as `**settings`, so they are checked by use."""
    parameters = inspect.signature(pkgutil.resolve_name(name)).parameters.values()
    open_ended = (inspect.Parameter.VAR_KEYWORD, inspect.Parameter.VAR_POSITIONAL)
    return [each for each in parameters if each.name != "self" and each.kind not in open_ended]


def _describe_function(name, shown):
    described = {}
    for position, parameter in enumerate(parameters_of(name)):
        if parameter.name in shown:
            described[parameter.name] = facts = {"by_keyword": parameter.kind != parameter.POSITIONAL_ONLY}
            if position == 0 or parameter.default is parameter.empty:  # the docs give the others by keyword
                facts["position"] = None if parameter.kind == parameter.KEYWORD_ONLY else position
            if parameter.default is not parameter.empty:
                facts["default"] = repr(parameter.default)
    return described


def _describe_record(kind):
    """The docs name the fields, and show no program that builds a record."""
    fields = [field.name for field in dataclasses.fields(kind)]
    described = {"fields": fields, "frozen": kind.__dataclass_params__.frozen}
    return described | ({"type": kind.type} if hasattr(kind, "type") else {})


def describe_settings(model):
    def in_force(**keywords):
        settings = model.stream(**keywords).settings
        values = {name: getattr(settings, name) for name in [*SETTINGS, "max_speakers"]}
        return values | {"keyterms": list(settings.keyterms)}

    defaults = in_force()
    given = {}
    for name, values in SETTINGS.items():
        for value in values if name in ("sample_rate", "vad") else [*values, None]:
            changes = [(key, now) for key, now in in_force(**{name: value}).items() if now != defaults[key]]
            given[f"{name}={value!r}"] = sorted(f"{name}={value!r}" for name, value in changes) or "defaults"
    return {
        "defaults": defaults,
        "changed_by": given,
        "all_at_once": in_force(**EVERY_SETTING),
        "longest_prompt": len(in_force(prompt="a" * 1000)["prompt"]),
        "most_keyterms": len(in_force(keyterms=[f"{number:a>100}" for number in range(1000)])["keyterms"]),
        "max_speakers": [in_force(multichannel=True, max_speakers=most)["max_speakers"] for most in (1, 32)],
    }


def describe_calls(model):
    from ced.audio.files import AudioReader, read_audio

    path, samples = SAMPLES / "word.wav", read_int16("word")
    stream = model.stream(language="en")
    events = stream.configure(**CHANGES) + stream.feed(read_int16("demo"))
    events += stream.flush() + stream.finish()
    with path.open("rb") as file, AudioReader(str(path)) as reader:
        sources = {"str": str(path), "path": path, "binary file": file, "reader": reader}
        sources |= {"int16": samples, "float": samples / 32768, "arrays": np.array_split(samples, 3)}
        sources |= {"channels": np.stack([samples] * 64, axis=1)}
        texts = {name: model.transcribe(source, language="en").text for name, source in sources.items()}
        reader_rate = reader.sample_rate
    *_, last = model.events(samples, **EVERY_SETTING)
    transcript = model.transcribe(samples, **EVERY_SETTING)
    return {
        "languages": list(model.languages),
        "events": shapes_by_type([event.to_dict() for event in events]),
        "configured": [stream.settings.look_ahead_ms, stream.settings.chunk_ms] == [320, 240],
        "last_event": type(last).__name__,
        "transcript": shape(dataclasses.asdict(transcript)),
        "sources": {name: "hello" in text.lower() for name, text in texts.items()},
        "reader_rate": reader_rate,
        "read_audio": len(read_audio(path)) == len(samples),
        "errors": {
            "NaN": raised(lambda: model.stream().feed(np.array([np.nan], np.float32))),
            "a missing file": raised(lambda: model.transcribe(SAMPLES / "missing.wav")),
            "a setting out of range": raised(lambda: model.stream(chunk_ms=-20)),
            "an unknown language": raised(lambda: model.stream(language="Elvish")),
            "a missing adapter": raised(lambda: ced.load("tiny", adapter=SAMPLES / "missing.safetensors")),
            "a finished stream": raised(lambda: stream.feed(samples)),
        },
    }


def describe_options(model):
    async def connected():
        async with model.connect(language="en", channels=1, **EVERY_OPTION) as stream:
            await stream.configure(**CHANGES | {"turns": True})
            await stream.send(read_int16("word").tobytes())
            await stream.flush()
            await stream.end()
            return [event.to_dict() async for event in stream]

    transcript = model.transcribe(SAMPLES / "word.wav", language="en", **EVERY_OPTION)
    return {
        "events": shapes_by_type(asyncio.run(connected())),
        "translation": shape(transcript.translation),
        "channels": [shape(channel.text) for channel in transcript.channels],
    }


PARTS = {
    "names": describe_names,
    "settings": describe_settings,
    "calls": describe_calls,
    "options": describe_options,
}
