"""Transfers the teachers' weights from one dam to another, or from simulated dams to a real one.

A trunk is a teacher's network without its output layer. To fit any dam, its first layer has one input for each kind
of load.
"""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from edge_runtime.model.file import Model
from edge_runtime.model.lags import Load
from edge_runtime.site.loads import KINDS
from trainer.clmtkd.teachers import Teachers

PRETRAINED = Path(__file__).with_name("pretrained.npz")
TRUNK_PREFIX = "teachers."  # of a trunk's array names among the weights in a model file
STORED_TRUNK_COUNT = 4  # in a model file
_FIRST_LAYER, _SEASON = "embed.weight", ("sine", "cosine")

type Trunks = Mapping[str, np.ndarray]  # the first axis of each array is the trunk

log = logging.getLogger(__name__)


def extract_trunks(
    teachers: Teachers, loads: Sequence[Load], members: Sequence[int]
) -> dict[str, np.ndarray]:
    """Return the trunks of the teachers at the indices `members`, as float16 arrays with one input for each kind of
    load.
    """
    trunks = {name: values[list(members)].cpu() for name, values in _get_trunk_state(teachers).items()}
    trunks[_FIRST_LAYER] = _remap_inputs(trunks[_FIRST_LAYER], _build_kind_matrix(loads))
    return {name: values.half().numpy() for name, values in trunks.items()}


def initialise_teachers(
    teachers: Teachers, loads: Sequence[Load], initial_model: Model | None, pretrained: bool
) -> None:
    """Load the pretrained trunks into `teachers` if `pretrained`, then load those of `initial_model` into every
    second one.

    Trunks whose size differs from the settings are skipped.
    """
    if pretrained:
        with np.load(PRETRAINED) as trunks:
            _load_trunks(teachers, loads, dict(trunks), range(teachers.count))
    stored = initial_model.read_arrays("weights/expected") if initial_model else {}
    stored_trunks = {
        name.removeprefix(TRUNK_PREFIX): array
        for name, array in stored.items()
        if name.startswith(TRUNK_PREFIX)
    }
    if stored_trunks and not _load_trunks(teachers, loads, stored_trunks, range(0, teachers.count, 2)):
        log.warning(
            "The earlier model's teachers are of another size, so the new ones do not start from them."
        )


def _load_trunks(teachers: Teachers, loads: Sequence[Load], trunks: Trunks, members: range) -> bool:
    """Copy `trunks` cyclically into the teachers at `members`.

    Return False, and copy nothing, if the shapes differ.
    """
    kinds, state = _build_kind_matrix(loads), _get_trunk_state(teachers)
    shapes = {name: values.shape[1:] for name, values in state.items()}
    shapes[_FIRST_LAYER] = _remap_inputs(state[_FIRST_LAYER].cpu(), kinds).shape[1:]
    if shapes != {name: values.shape[1:] for name, values in trunks.items()}:
        return False
    for name, values in trunks.items():
        repeated = torch.tensor(values[np.arange(len(members)) % len(values)], dtype=torch.float32)
        if name == _FIRST_LAYER:  # several loads of one kind share its weight
            repeated = _remap_inputs(repeated, (kinds / kinds.sum(dim=0).clamp(min=1)).T)
        state[name][list(members)] = repeated.to(state[name].device)
    return True


def _get_trunk_state(teachers: Teachers) -> dict[str, Tensor]:
    return {name: values for name, values in teachers.state_dict().items() if not name.startswith("head.")}


def _build_kind_matrix(loads: Sequence[Load]) -> Tensor:
    """Return a one-hot matrix [sequence channel, kind]."""
    channels = [*(load.kind for load in loads), *_SEASON]
    return torch.tensor([[float(channel == kind) for kind in (*KINDS, *_SEASON)] for channel in channels])


def _remap_inputs(weights: Tensor, mapping: Tensor) -> Tensor:
    """Convert a first layer's `weights` [trunk, width, span * input] to other inputs by `mapping` [input, new
    input].
    """
    return (torch.unflatten(weights, 2, (-1, len(mapping))) @ mapping).flatten(2)
