"""A hash of the code that can change a system's events, so that other edits leave cached results valid."""

import ast
import hashlib
from collections.abc import Iterator
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

PACKAGE_DIR = Path(__file__).resolve().parents[2]

# The modules where the search through imports starts, and those where it stops. File decoding is left
# out because the cache knows audio by its samples.
OFFLINE = (("ced.streaming.baseline", "ced.whisper.checkpoint"), ("ced.audio.io.files", "ced.errors"))
STREAMING = (("ced.model",), ("ced.audio.io.files", "ced.errors", "ced.streaming.baseline"))
LIBRARIES = ("av", "numpy", "onnxruntime", "silero-vad", "soxr", "tiktoken", "torch")


def code_version(offline: bool, package_dir: Path = PACKAGE_DIR) -> str:
    """Comments, docstrings and formatting do not count."""
    digest = hashlib.sha256(repr([_library_version(name) for name in LIBRARIES]).encode())
    for name, tree in sorted(reachable_modules(offline, package_dir).items()):
        for node in ast.walk(tree):
            documented = ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef
            if isinstance(node, documented) and ast.get_docstring(node) is not None:
                del node.body[0]
        digest.update(f"{name} {ast.dump(tree)}".encode())
    return digest.hexdigest()[:16]


def reachable_modules(offline: bool, package_dir: Path = PACKAGE_DIR) -> dict[str, ast.Module]:
    roots, stops = OFFLINE if offline else STREAMING
    trees: dict[str, ast.Module] = {}
    waiting = list(roots)
    while waiting:
        name = waiting.pop()
        path = package_dir.joinpath(*name.split(".")[1:], "__init__.py")
        if not path.exists():
            path = path.parent.with_name(path.parent.name + ".py")
        # An imported name that is no module has no file, but a root must have one.
        if name not in trees and name not in stops and (name in roots or path.exists()):
            trees[name] = ast.parse(path.read_bytes())
            waiting += [module for module in _imports(trees[name]) if module.startswith("ced.")]
    return trees


def _imports(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom) and node.module:
        yield node.module
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from _imports(child)


def _library_version(name: str) -> str | None:
    try:
        return version(name)
    except PackageNotFoundError:
        return None
