"""Assembles a model file: its header, graphs, and the load history that a new gateway needs."""

import hashlib
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import Any

import torch

from edge_runtime.model.file import Model
from edge_runtime.model.header import Header, Method, Point
from edge_runtime.model.lags import LOAD_MEMORY, MAX_INTERPOLATED_GAP
from edge_runtime.readings import Readings
from edge_runtime.site.file import Site
from export.onnx.graph import ExportedGraph
from export.onnx.pack import pack_model
from trainer.dataset.table import Examples


def assemble_model(
    site: Site,
    readings: Readings,
    examples: Examples,
    method: Method,
    points: Sequence[Point],
    graphs: Mapping[str, ExportedGraph],
    provenance: dict[str, Any],
) -> Model:
    """Return the packed model, with a hash of the training `readings` added to `provenance`."""
    # The duration of history to store for each load. The zone forecast looks back only a few readings.
    history_durations = {
        name: 2 * MAX_INTERPOLATED_GAP
        for point in points
        for names in point.forecasting.loads
        for name in names
    }
    history_durations |= {load.channel: LOAD_MEMORY for load in examples.factors.loads}
    history_durations |= {
        t: LOAD_MEMORY for name in history_durations for t in sorted(site.channels[name].thermometers)
    }
    used_channels, digest = [*history_durations, *(point.name for point in points)], hashlib.sha256()
    for name in used_channels:
        digest.update(readings[name].times.tobytes() + readings[name].values.tobytes())
    header = Header(
        site=site.name,
        method=method,
        channels={name: (site.channels[name].role, site.channels[name].unit) for name in used_channels},
        graphs=tuple(graphs),
        factors=examples.factors,
        points=tuple(points),
        unmodelled=examples.unmodelled,
        spacing=examples.spacing,
        provenance={
            "damsight": version("damsight"),
            "torch": str(torch.__version__),
            "readings_sha256": digest.hexdigest(),
            **provenance,
        },
    )
    history = {
        name: readings[name].slice_period(readings[name].times[-1] - span)
        for name, span in history_durations.items()
    }
    return pack_model(header, graphs, history)
