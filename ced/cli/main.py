"""The start and the end of the `ced` command. It imports little, so that Ctrl-C is handled from the start."""

import os
import signal
import sys

from ced.cli.interrupt import INTERRUPTED_EXIT_CODE, interrupt
from ced.cli.messages import print_error
from ced.errors import CedError, show_warnings_plainly


def _forget_service_links() -> None:
    """Removes variables such as CED_PORT=tcp://..., which Kubernetes and Docker set for a service named ced.

    They hold that service's address, and must not be read as settings.
    """
    for name, value in list(os.environ.items()):
        if (
            name.startswith("CED_")
            and name.endswith("_PORT")
            and value.startswith(("tcp://", "udp://", "sctp://"))
        ):
            del os.environ[name]


def main(arguments: list[str] | None = None) -> None:
    """Runs a command. Without `arguments`, it reads the command line and installs the Ctrl-C handler."""
    # A shell starts its background jobs with SIGINT ignored. In that case no handler is installed.
    handles_ctrl_c = arguments is None and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    try:
        if handles_ctrl_c:
            signal.signal(signal.SIGINT, interrupt)
        _run(sys.argv[1:] if arguments is None else arguments)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED_EXIT_CODE)
    finally:
        if handles_ctrl_c:  # while Python shuts down, nothing is left to catch an exception
            signal.signal(signal.SIGINT, signal.SIG_DFL)


def _run(arguments: list[str]) -> None:
    from ced.cli.app import COMMANDS, build_app

    _forget_service_links()
    show_warnings_plainly()
    # Importing only the command that was asked for makes it start sooner.
    names = (arguments[0],) if arguments and arguments[0] in COMMANDS else COMMANDS
    try:
        build_app(names)(arguments, prog_name="ced")
    except CedError as error:
        print_error(error)
        sys.exit(1)
    except OSError as error:  # such as a full disk
        print_error(f"{error.filename}: {error.strerror}" if error.filename else error.strerror or error)
        sys.exit(1)
