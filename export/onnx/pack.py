"""Packs a model file. The same model gives the same bytes."""

import io
import zipfile
from collections.abc import Mapping

import msgspec
import numpy as np

from edge_runtime.model.file import HEADER, Model, build_history_arrays, parse_model
from edge_runtime.model.header import Header
from edge_runtime.readings import Readings
from export.onnx.graph import ExportedGraph


def pack_model(header: Header, graphs: Mapping[str, ExportedGraph], history: Readings) -> Model:
    """Pack `header`, `graphs` and the load `history`, and return the parsed model. Its `content` is the file."""
    members = {}
    array_groups = {"history": build_history_arrays(header, history)}
    for name, graph in graphs.items():
        members[f"{name}.onnx"] = graph.content
        array_groups |= {f"vectors/{name}": graph.vectors, f"weights/{name}": graph.weights}
    for prefix, arrays in array_groups.items():
        for name, array in arrays.items():
            np.save(buffer := io.BytesIO(), array, allow_pickle=False)
            members[f"{prefix}/{name}.npy"] = buffer.getvalue()
    return _build_model_archive(header, members)


def add_provenance(model: Model, entries: dict[str, object]) -> Model:
    """Return a copy of `model` with `entries` merged into its header's provenance."""
    header = msgspec.structs.replace(model.header, provenance=model.header.provenance | entries)
    archive = zipfile.ZipFile(io.BytesIO(model.content))
    return _build_model_archive(
        header, {name: archive.read(name) for name in archive.namelist() if name != HEADER}
    )


def _build_model_archive(header: Header, other_members: dict[str, bytes]) -> Model:
    members = {HEADER: msgspec.json.format(msgspec.json.encode(header))} | other_members
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)  # with a fixed timestamp
    return parse_model(buffer.getvalue())
