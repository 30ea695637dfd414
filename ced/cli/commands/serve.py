"""`ced serve`: the websocket server and its page."""

import logging
import math
import os
from dataclasses import Field, fields
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

import ced
from ced.cli import options
from ced.cli.options import env_option, option
from ced.errors import SettingsError
from ced.serving.config import DEFAULT_HOST, DEFAULT_PORT, ServerConfig, read_api_keys, split_list
from ced.serving.limits import Limits
from ced.settings import StreamSettings
from ced.support.environment import is_loopback, usable_cores

log = logging.getLogger("ced.serving")

_PORTS = {"min": 0, "max": 65535}

Host = Annotated[
    str,
    env_option("--host", "The address to listen on. 0.0.0.0 lets other machines in.", "Access", "ADDRESS"),
]
Port = Annotated[
    int, env_option("--port", "The port to listen on. 0 takes any free port.", "Access", "N", **_PORTS)
]
# `read_api_keys` reads CED_API_KEY itself, because Typer would split it into one key for each word.
Keys = Annotated[
    list[str] | None, option("A key that clients must give. Repeatable.", "KEY", rich_help_panel="Access")
]
KeyFile = Annotated[
    Path | None, env_option("--api-key-file", "A file with one key on each line.", "Access", "PATH")
]
RequireKey = Annotated[
    bool | None,
    env_option(
        "--require-key/--no-require-key",
        "Do not start without an API key, unless on loopback. Default: on only in the Docker image.",
        "Access",
    ),
]
Origins = Annotated[
    list[str] | None,
    env_option(
        "--allow-origin", "A site whose pages may connect, or * for any. Repeatable.", "Access", "URL"
    ),
]
TlsCert = Annotated[
    Path | None, env_option("--tls-cert", "A PEM certificate chain, for https and wss.", "Access", "PATH")
]
TlsKey = Annotated[Path | None, env_option("--tls-key", "The certificate's private key.", "Access", "PATH")]
WyomingPort = Annotated[
    int | None,
    env_option(
        "--wyoming-port",
        "Also serve Home Assistant's Wyoming protocol on this port. It asks for no key.",
        "Access",
        "N",
        **_PORTS,
    ),
]
WyomingHost = Annotated[
    str | None,
    env_option(
        "--wyoming-host",
        "The address for Wyoming. Default: --host, or loopback if there are API keys.",
        "Access",
        "ADDRESS",
    ),
]

# A released version had this flag, so it is still accepted. Uploads always get the better text.
Revise = Annotated[bool, env_option("--revise/--no-revise", "", None, hidden=True)]


def _limit_flag(limit: Field) -> Any:
    metavar = "SECONDS" if "seconds" in limit.name else "N"
    return env_option(options.flag_of(limit.name), limit.metadata["help"], "Limits", metavar)


@options.with_flags(
    loading=options.model_flags(threads=1),
    defaults=options.recognition_flags(leave_out=("multichannel", "translate", "revise")),
    limit_values=options.field_flags(Limits, {limit.name: _limit_flag(limit) for limit in fields(Limits)}),
)
def command(
    *,
    host: Host = DEFAULT_HOST,
    port: Port = DEFAULT_PORT,
    api_key: Keys = None,
    api_key_file: KeyFile = None,
    require_key: RequireKey = None,
    allow_origin: Origins = None,
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
    wyoming_port: WyomingPort = None,
    wyoming_host: WyomingHost = None,
    loading: options.Values,
    workers: options.Workers = None,
    revise: Revise = False,
    defaults: options.Values,
    limit_values: options.Values,
) -> None:
    """Serve live recognition on a websocket, with a page for the browser.

    The recognition flags are defaults, which each client may override.
    Environment variables can replace flags, such as CED_PORT for --port.
    """
    from ced.serving.connections import bind

    limits = Limits(**limit_values)
    StreamSettings.resolve(**defaults)  # reports a wrong flag before the model loads
    _start_logging()
    if revise:
        log.warning("warning: --revise has no effect: uploads get the best text, and live clients must ask")
    keys, origins = read_api_keys(api_key, api_key_file), split_list(allow_origin)
    if wrong := [origin for origin in origins if origin != "*" and "://" not in origin]:
        raise SettingsError(f"--allow-origin takes a scheme and a host, such as https://{wrong[0]}")
    address = bind(host, port, tls_cert, tls_key)
    # Typer reads an empty variable as unset, but that must not turn the requirement off.
    if require_key is None:
        require_key = "CED_REQUIRE_KEY" in os.environ
    if not is_loopback(address.host):
        _check_exposure(host, bool(keys), require_key, bool(tls_cert))
    # Wyoming has no keys, so a server that needs keys offers it only on loopback by default.
    wyoming_host = wyoming_host or (DEFAULT_HOST if keys and not is_loopback(address.host) else host)
    listeners = [] if wyoming_port is None else [_wyoming_listener(wyoming_host, wyoming_port)]

    loaded = ced.load(loading.pop("model"), **loading)
    # Imported after the model has loaded, these reuse the memory that parsing its vocabulary freed.
    from ced.serving.app import serve
    from ced.serving.service import Service

    workers = workers or _default_workers(str(loaded.device), loading["threads"])
    config = ServerConfig(limits, keys, origins, workers, defaults)
    log.info("serving %s on %s in %s", loaded.name, loaded.device, loaded.precision)
    serve(Service(loaded, config), address, listeners)


def _check_exposure(host: str, has_keys: bool, require_key: bool, has_tls: bool) -> None:
    if require_key and not has_keys:
        raise SettingsError(
            f"{host} is open to other machines and there is no API key:"
            " set CED_API_KEY, or CED_REQUIRE_KEY=false to let anyone in"
        )
    if not has_keys:
        log.warning("warning: %s is open to other machines and there is no API key: set --api-key", host)
    elif not has_tls:
        log.warning("warning: keys and audio travel unencrypted: set --tls-cert, or put a TLS proxy in front")


def _wyoming_listener(host: str, port: int) -> Any:
    if find_spec("wyoming") is None:
        raise SettingsError(
            "--wyoming-port needs the wyoming extra: pip install '.[wyoming]' in ced's folder"
        )
    from ced.serving.connections import bind

    try:
        address = bind(host, port)
    except SettingsError as error:
        raise SettingsError(str(error).replace("--port", "--wyoming-port")) from None
    from ced.serving.wyoming import listen

    return partial(listen, address)


def _default_workers(device: str, threads: int) -> int:
    # A fifth of a stream's work holds the GIL, so beyond two workers it is better to add processes.
    return min(2, math.ceil(usable_cores() / (2 * threads))) if device == "cpu" else 1


def _start_logging() -> None:
    logging.basicConfig(format="ced: %(message)s", level=logging.WARNING)
    log.setLevel(logging.INFO)
