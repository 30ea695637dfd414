"""Runs the server as replicas of Ray Serve. server/ray-serve.yaml names `build`, and gives its `args`."""

from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from ced.errors import CedError, SettingsError
from ced.serving.config import ServerConfig, read_api_keys, split_list
from ced.serving.limits import Limits
from ced.settings import SETTINGS

_MODEL_ARGS = ("adapter", "reviser", "speaker_model", "device", "precision", "threads")
_STREAM_ARGS = tuple(
    name for name, setting in SETTINGS.items() if setting.has_flag and name != "multichannel"
)
_LIMIT_ARGS = tuple(field.name for field in fields(Limits))
_ACCESS_ARGS = ("allow_origin", "api_key_file", "require_key")
_ARGS = ("model", "workers", *_ACCESS_ARGS, *_MODEL_ARGS, *_STREAM_ARGS, *_LIMIT_ARGS)


def build(args: Mapping[str, Any]) -> Any:
    """`args` are the flags of `ced serve`, with underscores. Keys come from CED_API_KEY or `api_key_file`."""
    if unknown := [name for name in args if name not in _ARGS]:
        raise SettingsError(f"unknown argument {unknown[0]!r}: choose from {', '.join(_ARGS)}")
    if not isinstance(args.get("require_key", True), bool):
        raise SettingsError(f"require_key must be true or false, not {args['require_key']!r}")
    try:
        from ray import serve
    except ImportError:
        raise CedError('Ray Serve is not installed: run pip install ".[ray]" in the checkout') from None

    # Ray gets the same limit as the replica, so it sends a stream only to a replica that has room.
    @serve.deployment(name="ced", max_ongoing_requests=_limits(args).max_streams)
    @serve.ingress(lambda: _make_app(args))
    class Replica:
        pass

    return Replica.bind()  # type: ignore[attr-defined, unused-ignore]


def _make_app(args: Mapping[str, Any]) -> Any:
    """This runs in each replica, so the model and the keys never pass through Ray's own state."""
    from ced.model import load
    from ced.serving.app import create_app
    from ced.serving.service import Service

    key_file, origins = args.get("api_key_file"), args.get("allow_origin")
    config = ServerConfig(
        limits=_limits(args),
        api_keys=read_api_keys(None, Path(key_file) if key_file else None),
        allowed_origins=split_list([origins] if isinstance(origins, str) else origins),
        workers=args.get("workers", 1),
        stream_defaults=_pick(args, _STREAM_ARGS),
        # On by default: a replica cannot see whether Ray's proxy is public, and a node may lack CED_API_KEY.
        require_key=args.get("require_key", True),
    )
    model = load(args.get("model", "base"), **{"threads": 1, **_pick(args, _MODEL_ARGS)})
    return create_app(Service(model, config))


def _limits(args: Mapping[str, Any]) -> Limits:
    return Limits(**_pick(args, _LIMIT_ARGS))


def _pick(args: Mapping[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    return {name: args[name] for name in names if name in args}
