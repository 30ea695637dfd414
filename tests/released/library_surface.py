"""The Python interface as data: its names and signatures, and what its documented calls give."""

import dataclasses
import inspect
import pkgutil
from typing import get_args

import numpy as np
from as_a_user import EVERY_SETTING, SAMPLES, SETTINGS, public_bases, raised, read_int16
from superset import shape, shapes_by_type

import ced

# What the docs and the examples name, beyond `ced.__all__`.
MEMBERS = {
    "ced:Model": ["stream", "transcribe", "events"],
    "ced.serving.client": ["connect", "stream_events", "ServingError"],
    "ced.serving.client:RemoteStream": ["send", "flush", "configure", "end", "__aiter__"],
    "ced.audio.files": ["AudioReader"],
    "ced.serving.ray_app": ["build"],
}
STREAM_METHODS = ["feed", "flush", "configure", "finish"]


def describe_names(model):
    owners = {name: (pkgutil.resolve_name(name), members) for name, members in MEMBERS.items()}
    owners |= {"ced": (ced, ced.__all__), "a stream": (model.stream(), STREAM_METHODS)}
    return {
        name: {member: _describe(getattr(owner, member)) for member in members if hasattr(owner, member)}
        for name, (owner, members) in owners.items()
    }


def _describe(thing):
    if thing is ced.Model:  # only `load` makes one
        return {}
    if thing is ced.Event:
        return {"one_of": [kind.__name__ for kind in get_args(thing)]}
    if inspect.isclass(thing) and issubclass(thing, Exception):
        return {"bases": public_bases(thing)}
    described = {"parameters": _parameters(thing), "awaited": inspect.iscoroutinefunction(thing)}
    if dataclasses.is_dataclass(thing):
        described |= {"frozen": thing.__dataclass_params__.frozen}
    return described | ({"type": thing.type} if hasattr(thing, "type") else {})


def _parameters(function):
    """A stream's settings are left out. They may be taken as `**settings`, so they are checked by use."""
    described = {}
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        kind = parameter.kind
        is_setting = kind is parameter.KEYWORD_ONLY and parameter.name in SETTINGS
        if is_setting or kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
            continue
        described[parameter.name] = facts = {}
        if kind is not parameter.KEYWORD_ONLY:
            facts["position"] = position
        if kind is not parameter.POSITIONAL_ONLY:
            facts["by_keyword"] = True
        if parameter.default is not parameter.empty:
            facts["default"] = repr(parameter.default)
    return described


def describe_settings(model):
    def in_force(**keywords):
        settings = model.stream(**keywords).settings
        return {name: getattr(settings, name) for name in SETTINGS}

    defaults = in_force()
    given = {}
    for name, values in SETTINGS.items():
        for value in values if name in ("sample_rate", "vad") else [*values, None]:
            changes = in_force(**{name: value}).items() - defaults.items()
            given[f"{name}={value!r}"] = sorted(f"{name}={value!r}" for name, value in changes) or "defaults"
    return {
        "fields": {
            name: shape(getattr(model.stream().settings, name)) for name in [*SETTINGS, "commit_risk"]
        },
        "defaults": defaults,
        "changed_by": given,
        "all_at_once": in_force(**EVERY_SETTING),
        "longest_prompt": len(in_force(prompt="a" * 1000)["prompt"]),
    }


def describe_calls(model):
    from ced.audio.files import AudioReader

    path, samples = SAMPLES / "word.wav", read_int16("word")
    stream = model.stream(language="en")
    events = stream.configure(320, 240) + stream.feed(read_int16("demo"))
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
        "version": shape(ced.__version__),
        "languages": list(model.languages),
        "events": shapes_by_type([event.to_dict() for event in events]),
        "configured": [stream.settings.look_ahead_ms, stream.settings.chunk_ms] == [320, 240],
        "last_event": type(last).__name__,
        "transcript": shape(dataclasses.asdict(transcript)),
        "sources": {name: "hello" in text.lower() for name, text in texts.items()},
        "reader_rate": reader_rate,
        "errors": {
            "NaN": raised(lambda: model.stream().feed(np.array([np.nan], np.float32))),
            "a missing file": raised(lambda: model.transcribe(SAMPLES / "missing.wav")),
            "a setting out of range": raised(lambda: model.stream(chunk_ms=-20)),
            "an unknown language": raised(lambda: model.stream(language="Elvish")),
            "a missing adapter": raised(lambda: ced.load("tiny", adapter=SAMPLES / "missing.safetensors")),
            "a finished stream": raised(lambda: stream.feed(samples)),
        },
    }


PARTS = {"names": describe_names, "settings": describe_settings, "calls": describe_calls}
