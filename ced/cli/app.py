"""The commands and their parser. Each subcommand is the function `command` in the module of its name."""

import glob
import os
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

import ced
from ced.support.validation import plain_cause

COMMANDS = ("transcribe", "listen", "serve", "send", "eval", "align", "train", "bench")
_SHELL_EXPANDS_WILDCARDS = os.name != "nt"


class _Command(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        """Hides `<bool>` beside a switch in the help, because it suggests that the switch takes a value."""
        parameters = super().get_params(ctx)
        for switch in (each for each in parameters if getattr(each, "is_flag", False)):
            switch.metavar = ""
        return parameters

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        try:
            rest = super().parse_args(ctx, args)
        except typer.BadParameter as error:
            if cause := plain_cause(error.__cause__):
                error.message = cause
            raise
        # The shells of Windows leave wildcards to the program. Only file arguments are expanded here, because
        # Typer's own expansion would also turn the value of `--allow-origin *` into file names.
        if not _SHELL_EXPANDS_WILDCARDS:
            for each in self.params:
                if each.nargs == -1 and each.name and (patterns := ctx.params.get(each.name)):
                    ctx.params[each.name] = tuple(name for pattern in patterns for name in _matches(pattern))
        return rest


class _Group(TyperGroup, _Command):
    pass


def _matches(pattern: str) -> list[str]:
    """Expands * and ?, the only wildcards on Windows.

    A pattern that matches nothing is kept, so that it is reported as a missing file.
    """
    return sorted(glob.glob(pattern.replace("[", "[[]"), recursive=True)) or [pattern]  # noqa: PTH207


def _print_version(asked: bool) -> None:
    if asked:
        print(f"ced {ced.__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool,
        typer.Option("--version", help="Show the version and exit.", callback=_print_version, is_eager=True),
    ] = False,
) -> None:
    """Live speech recognition with a causal Whisper."""


def build_app(names: tuple[str, ...] = COMMANDS) -> typer.Typer:
    app = typer.Typer(
        cls=_Group,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_root)
    for name in names:
        app.command(name, cls=_Command)(import_module(f"ced.cli.commands.{name}").command)
    return app
