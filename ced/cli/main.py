"""The `ced` command. Each subcommand is the function `command` in the module of its name."""

import os
import sys
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

import ced
from ced.cli.messages import print_error
from ced.errors import CedError
from ced.support.notices import show_warnings_plainly

COMMANDS = ("transcribe", "listen", "serve", "send", "eval", "align", "train", "bench")


class _Command(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        """In the help, `<bool>` beside a switch would suggest that it takes a value."""
        parameters = super().get_params(ctx)
        for switch in (each for each in parameters if getattr(each, "is_flag", False)):
            switch.metavar = ""
        return parameters


class _Group(TyperGroup, _Command):
    pass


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


def _forget_service_links() -> None:
    """Kubernetes and Docker set CED_PORT=tcp://... for a service called ced: its address, and no setting."""
    for name, value in list(os.environ.items()):
        if (
            name.startswith("CED_")
            and name.endswith("_PORT")
            and value.startswith(("tcp://", "udp://", "sctp://"))
        ):
            del os.environ[name]


def main(arguments: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    _forget_service_links()
    show_warnings_plainly()
    # Only the command that was asked for is imported.
    names = (arguments[0],) if arguments and arguments[0] in COMMANDS else COMMANDS
    try:
        build_app(names)(arguments, prog_name="ced")
    except CedError as error:
        print_error(error)
        sys.exit(1)
    except OSError as error:  # such as a full disk
        print_error(f"{error.filename}: {error.strerror}" if error.filename else error.strerror or error)
        sys.exit(1)
