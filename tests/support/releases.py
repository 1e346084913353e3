"""Keys, the central commands, and models that are made from a trained one by editing its file."""

import io
import random
import zipfile

import msgspec
import numpy as np
from click.testing import CliRunner
from msgspec.structs import replace

from edge_runtime.model.file import HEADER, parse_model
from edge_runtime.readings import Reading
from edge_runtime.scoring.monitor import Monitor
from edge_runtime.times import NEVER
from export.release.signing import PRIVATE_KEY_FILE, PUBLIC_KEY_FILE, Signer, generate_keys
from trainer.cli import main as group


class SigningKey(Signer):
    """A `Signer` with a new key pair in `directory`."""

    def __init__(self, directory):
        generate_keys(directory)
        self.file, self.public_file = directory / PRIVATE_KEY_FILE, directory / PUBLIC_KEY_FILE
        super().__init__(self.file)


def run_damsight(*arguments, status=0):
    """Run `damsight` in this process, assert that it exits with `status`, and return its output."""
    result = CliRunner().invoke(group, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def flatten_readings(readings, first=NEVER, last=-NEVER):
    """Return the readings from time `first` to `last` as a logger sends them: by time, the simulated dam's loads
    first.
    """
    rows = [
        Reading(name, time, value)
        for name, series in readings.items()
        for time, value in zip(series.times.tolist(), series.values.tolist(), strict=True)
        if first <= time <= last
    ]
    return sorted(rows, key=lambda reading: reading.time)


def edit_model_file(model, members=None, **header):
    """Return the bytes of the `model` file with `members` added or replaced and the `header` fields changed."""
    original, buffer = zipfile.ZipFile(io.BytesIO(model.content)), io.BytesIO()
    contents = {name: original.read(name) for name in original.namelist()}
    contents[HEADER] = msgspec.json.encode(replace(model.header, **header))
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in (contents | (members or {})).items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, compresslevel=1)
    return buffer.getvalue()


def clone_model(model, label="twin", megabytes=0.0, **header):
    """Return a model with the same scores but another hash, padded with `label` and `megabytes` of random data."""
    padding = label.encode() + random.Random(0).randbytes(int(megabytes * 2**20))
    return parse_model(edit_model_file(model, {"ballast": padding}, **header))


def shift_model(model, **shifts):
    """Return a model whose `expected` is higher at each point in `shifts`, by that many standard deviations."""
    points = (
        replace(point, mean=point.mean + shifts.get(point.name, 0) * point.noise.total)
        for point in model.header.points
    )
    return parse_model(edit_model_file(model, points=tuple(points)))


def make_model_fail_at(model, site, readings, time):
    """Return a model that passes every check, but whose graph outputs NaN for the scan at `time`."""
    from onnx import helper, load_from_string, numpy_helper

    spy, recorded_factors = parse_model(model.content), []
    original_graph = spy.graphs["expected"]
    spy.graphs["expected"] = lambda **inputs: (
        recorded_factors.append(inputs["factors"]) or original_graph(**inputs)
    )
    Monitor(site, spy).score_readings(
        {
            name: series.slice_period(NEVER if name in site.loads else time, time)
            for name, series in readings.items()
        }
    )
    onnx = load_from_string(zipfile.ZipFile(io.BytesIO(model.content)).read("expected.onnx"))
    for node in onnx.graph.node:
        node.output[:] = ["sound" if name == "output" else name for name in node.output]
    constants = {"trap": recorded_factors[-1][-1], "near": 1e-3, "nought": 0}
    onnx.graph.initializer.extend(
        numpy_helper.from_array(np.array(value, "f4"), constant_name)
        for constant_name, value in constants.items()
    )
    onnx.graph.initializer.append(numpy_helper.from_array(np.array([1]), "across"))
    steps = [
        ("Sub", ["factors", "trap"], "away"),
        ("ReduceL1", ["away", "across"], "distance"),
        ("Sub", ["distance", "near"], "margin"),
        ("Sqrt", ["margin"], "root"),
        ("Mul", ["root", "nought"], "zeros"),
        ("ReduceSum", ["zeros"], "poison"),
        ("Add", ["sound", "poison"], "output"),
    ]
    onnx.graph.node.extend(helper.make_node(kind, inputs, [output]) for kind, inputs, output in steps)
    return parse_model(edit_model_file(model, {"expected.onnx": onnx.SerializeToString()}))
