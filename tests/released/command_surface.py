"""The command line as data, and the same flags as the `args` of Ray Serve."""

import sys
from functools import cache
from unittest.mock import patch

import typer
from as_a_user import EVERY_SETTING, SETTINGS, raised
from superset import ANYTHING

from ced.cli.app import build_app
from ced.serving.ray_app import build

_DOCUMENTED = {"--" + name.replace("_", "-"): values for name, values in SETTINGS.items()} | {
    "--keyterm": ["Siobhan"],
    "--max-speakers": [1, 32],
    "--encoding": ["s16le", "f32le", "mulaw", "alaw"],
    "--format": ["text", "json", "jsonl", "srt", "vtt", "rttm"],
    "--precision": ["int8", "fp16", "fp32"],
    "--device": ["cpu", "cuda", "cuda:1", "mps"],
    "--gain-db": [-100, 60],
}
_RAY_EXAMPLES = EVERY_SETTING | {
    "adapter": "none",
    "device": "cpu",
    "precision": "fp32",
    "workers": 1,
    "allow_origin": ["https://app.example.com"],
    "api_key_file": "keys.txt",
}


@cache
def _commands():
    root = typer.main.get_command(build_app())
    return {"ced": root} | {f"ced {name}": command for name, command in root.commands.items()}


def parameters():
    """Each command's parameters, by every spelling. An argument is known by its position."""
    found = {}
    for name, command in _commands().items():
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        found[name] = {f"argument {position}": each for position, each in enumerate(arguments)}
        for option in command.params:
            if option not in arguments:
                found[name] |= dict.fromkeys([*option.opts, *option.secondary_opts], option)
    return found


def describe(spelling, parameter):
    variables = parameter.envvar or []
    facts = {"variables": [variables] if isinstance(variables, str) else list(variables)}
    if parameter.param_type_name == "option":
        facts["means"] = _long_form(spelling, parameter)
        facts["takes_a_value"] = not parameter.is_flag
    if parameter.multiple or parameter.nargs == -1:
        facts["repeatable"] = True
    if not parameter.required:
        facts["default"] = ANYTHING if parameter.default is None else parameter.default  # None shows nowhere
    return facts


def _long_form(spelling, option):
    """So that a short form cannot move to another flag, nor --no-vad come to mean --vad."""
    prefix = "not " if spelling in option.secondary_opts else ""
    return [prefix + form for form in option.opts if form.startswith("--")]


def examples(command, flag, option):
    """Values that a flag takes: its default, the ends of its range, and those that the docs give."""
    values = [option.default, option.min, option.max, *_DOCUMENTED.get(flag, [])]
    if option.multiple and flag in ("--latency", "--chunk-ms", "--look-ahead-ms"):
        values.append(",".join(map(str, _DOCUMENTED[flag])))
    if not takes(command, flag, "not a number"):
        values.append(1.5)
    texts = dict.fromkeys(str(value) for value in values if value is not None)
    return [text for text in texts if takes(command, flag, text)]


def takes(name, flag, text):
    """Whether the command line parses. Nothing is run."""
    command = _commands()[name]
    words = []
    for each in command.params:
        if each.required:
            words += ["x"] if each.param_type_name == "argument" else [each.opts[0], "x"]
    return not raised(lambda: command.make_context(name, [*words, flag, text]))


def ray_takes(args):
    """Without Ray, `build` checks its arguments and then stops to ask for it."""
    with patch.dict(sys.modules, ray=None):
        return raised(lambda: build(args))[:1] == ["CedError"]


def record():
    commands = parameters()
    flags = {each.name: _RAY_EXAMPLES.get(each.name, each.default) for each in commands["ced serve"].values()}
    return {
        "commands": {
            name: {spelling: describe(spelling, each) for spelling, each in command.items()}
            for name, command in commands.items()
        },
        "values": {
            name: {
                flag: values
                for flag, each in command.items()
                if flag.startswith("--") and not each.is_flag and (values := examples(name, flag, each))
            }
            for name, command in commands.items()
        },
        "ray_args": {
            name: value for name, value in flags.items() if value is not None and ray_takes({name: value})
        },
    }
