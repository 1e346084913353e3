"""The model file: a zip archive of `model.json`, ONNX graphs and plain arrays. It holds no code and no pickle."""

import hashlib
import io
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import msgspec
import numpy as np

from edge_runtime.errors import ModelError
from edge_runtime.model.format_1 import convert_header
from edge_runtime.model.graph import Graph
from edge_runtime.model.header import FORMAT, Header
from edge_runtime.readings import Readings, Series
from edge_runtime.site.file import Site
from edge_runtime.times import YEAR, to_iso

HEADER = "model.json"
MAX_BYTES = 256 * 2**20  # packed or unpacked
MAX_MEMBERS = 1000
RETRAIN_WITHIN = 3 * YEAR


class _Format(msgspec.Struct):
    format: int


@dataclass(frozen=True, eq=False)
class Model:
    """A parsed and verified model file. `content` holds the file's bytes, and `sha256` their hash."""

    sha256: str
    header: Header
    graphs: dict[str, Graph]
    history: Readings  # raw: the loads' last readings, for a new gateway
    content: bytes = field(repr=False)

    def __reduce__(self) -> tuple[object, tuple[bytes]]:
        """Pass to a worker process as the file's bytes, since an onnxruntime session cannot be serialised."""
        return parse_model, (self.content,)

    @cached_property
    def columns(self) -> dict[str, int]:
        """Each point's index in the header and in the graph's output, by name."""
        return {point.name: column for column, point in enumerate(self.header.points)}

    @property
    def trained_until(self) -> int:
        """The time of the last reading in training."""
        return self.header.factors.last

    @property
    def due(self) -> int:
        """The time by which to retrain: when the model is as old as its record is long, or after three years."""
        return self.trained_until + min(self.trained_until - self.header.factors.first, RETRAIN_WITHIN)

    @property
    def version(self) -> str:
        """The last training date and the start of the hash, such as "2020-12-31-1a2b3c4d"."""
        return f"{to_iso(self.trained_until)[:10]}-{self.sha256[:8]}"

    def copy_without_content(self) -> Model:
        """Return a copy for scoring only, without the file's bytes (2 MB at 500 points).

        `read_arrays` does not work on the copy.
        """
        return replace(self, content=b"")

    def read_arrays(self, directory: str) -> dict[str, np.ndarray]:
        """Read the arrays under `directory` in the archive, by name."""
        return _read_arrays(zipfile.ZipFile(io.BytesIO(self.content)), directory)

    def check_compatibility(self, site: Site) -> None:
        """Raise ModelError unless the site's name, loads and units match the model's, and they share a point.

        A point that only one of the two has is allowed, because points are added and removed.
        """
        if self.header.site != site.name:
            raise ModelError(f"the model is for the site {self.header.site!r}, not {site.name!r}")
        for name, (role, unit) in self.header.channels.items():
            channel = site.channels.get(name)
            if channel is None and role == "point":
                continue
            if channel is None or channel.role != role:
                raise ModelError(
                    f"the model needs a channel {name!r} with the role {role}; the site file has none"
                )
            if unit and channel.unit and unit != channel.unit:
                raise ModelError(
                    f"the model has {name} in {unit}, but the site file in {channel.unit}: retrain"
                )
        if not self.columns.keys() & site.points:
            raise ModelError("the model knows none of the site file's points")


def read_model(path: Path) -> Model:
    """Read and verify the model file at `path`. Raises ModelError, which names the path."""
    with path.open("rb") as file:
        content = file.read(min(path.stat().st_size, MAX_BYTES) + 1)
    try:
        return parse_model(content)
    except ModelError as error:
        raise ModelError(f"{path}: {error}") from None


def parse_model(content: bytes) -> Model:
    """Parse a model file's bytes, and run each graph on its test vectors.

    Raises ModelError if the file is too large, damaged or of an unsupported format.
    """
    try:
        archive = zipfile.ZipFile(io.BytesIO(content))
        members = archive.infolist()
        if len(members) > MAX_MEMBERS or max(len(content), sum(m.file_size for m in members)) > MAX_BYTES:
            raise ModelError(f"a model may hold {MAX_MEMBERS} members and {MAX_BYTES // 2**20} MiB at most")
        if damaged := archive.testzip():
            raise ValueError(f"bad checksum of {damaged}")
        text = archive.read(HEADER)
        if (file_format := msgspec.json.decode(text, type=_Format).format) not in (1, FORMAT):
            raise ModelError(
                f"the model has format {file_format}, but this damsight reads formats 1 to {FORMAT}"
            )
        header = convert_header(text) if file_format == 1 else msgspec.json.decode(text, type=Header)
        del text  # 2 MB at 500 points, which would add to the peak while the graphs are loaded
        graphs = {
            name: Graph(archive.read(f"{name}.onnx"), _read_arrays(archive, f"vectors/{name}"))
            for name in header.graphs
        }
        stored = _read_arrays(archive, "history")
        history = {
            name: Series.from_arrays(
                stored["times"][stored["channel"] == index], stored["values"][stored["channel"] == index]
            )
            for index, name in enumerate(header.channels)
        }
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        KeyError,
        ValueError,
        RuntimeError,
        MemoryError,
    ) as error:
        raise ModelError(f"not a damsight model, or a damaged one ({error})") from None
    return Model(hashlib.sha256(content).hexdigest(), header, graphs, history, content)


def build_history_arrays(header: Header, history: Readings) -> Mapping[str, np.ndarray]:
    """Convert `history` to the arrays that `parse_model` reads from the archive."""
    series = [history.get(name, Series.from_arrays()) for name in header.channels]
    return {
        "channel": np.repeat(
            np.arange(len(series), dtype=np.int16), [len(channel_series) for channel_series in series]
        ),
        "times": np.concatenate([channel_series.times for channel_series in series]),
        "values": np.concatenate([channel_series.values for channel_series in series]),
    }


def _read_arrays(archive: zipfile.ZipFile, directory: str) -> dict[str, np.ndarray]:
    return {
        name.removeprefix(f"{directory}/").removesuffix(".npy"): np.lib.format.read_array(archive.open(name))
        for name in archive.namelist()
        if name.startswith(f"{directory}/")
    }
