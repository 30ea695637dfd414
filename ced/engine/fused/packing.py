"""Writing graphs with their weights in one file, laid out for this CPU's kernels, which map it as it is."""

from collections.abc import Iterator
from pathlib import Path

import onnx

from ced.engine.fused.bundle import Bundle, GraphKey
from ced.engine.fused.runtime import open_session, session_options


def write_graphs(bundle: Bundle, folder: Path) -> Iterator[tuple[GraphKey, Path]]:
    weights = {}
    for (side, streams), graph in bundle.graphs.items():
        weights[side] = _write_packed(graph, path := folder / f"{side}.onnx")
        yield (side, streams), path
    for (side, streams), outline in bundle.outlines.items():
        model = onnx.load_from_string(outline)
        model.graph.initializer.extend(weights[side])
        (path := folder / f"{side}-{streams}.onnx").write_bytes(model.SerializeToString())
        yield (side, streams), path


def _write_packed(graph: bytes | Path, path: Path) -> list[onnx.TensorProto]:
    """Gives the weights, as references to their file."""
    options = session_options()
    options.optimized_model_filepath = str(path)
    options.add_session_config_entry(
        "session.optimized_model_external_initializers_file_name", f"{path.stem}.data"
    )
    options.add_session_config_entry("session.save_external_prepacked_constant_initializers", "1")
    try:
        open_session(graph, options)
        packed = onnx.load(path, load_external_data=False)
    except Exception as error:  # a full disk comes as one of ONNX Runtime's own errors
        raise OSError(" ".join(str(error).split())[:200]) from error
    return [each for each in packed.graph.initializer if each.name.startswith("weight")]
