"""The one training loop: AdamW, a warm-up and a cosine decay, and early stopping."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw
from tqdm import tqdm

from edge_runtime.errors import DamsightError


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """The optimiser's settings.

    An epoch is a fixed number of `steps`, so training time does not depend on the history's length.
    """

    epochs: int
    steps: int
    batch: int
    learning_rate: float
    weight_decay: float = 0.1
    early_stopping_epochs: int = 3


def build_continuation_schedule(schedule: Schedule) -> Schedule:
    """Return a shorter schedule with a lower learning rate, for further training that includes the validation rows."""
    return replace(schedule, epochs=-(-schedule.epochs // 2), learning_rate=schedule.learning_rate * 2 / 3)


def choose_device(name: str) -> torch.device:
    """Return the device for `name`: "cpu", "cuda" or "auto". Raise `DamsightError` for "cuda" without a GPU."""
    if name == "cuda" and not torch.cuda.is_available():
        raise DamsightError("--device cuda: torch finds no CUDA GPU on this machine; use --device cpu")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


@contextmanager
def use_seed(seed: int) -> Iterator[None]:
    """Seed torch's random number generators within the context, and restore their state afterwards."""
    # By default `fork_rng` initialises every GPU, which fails on an old driver even if the device is the CPU.
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()  # type: ignore[no-untyped-call]
    with torch.random.fork_rng(devices=gpus):
        torch.manual_seed(seed)
        yield


def to_tensor(values: np.ndarray, device: torch.device) -> Tensor:
    """Copy `values` to a contiguous float32 tensor on `device`."""
    return torch.tensor(np.ascontiguousarray(values), dtype=torch.float32, device=device)


class _AdamW:
    """The state of torch's functional AdamW. `torch.optim.AdamW` imports torch's compiler, which takes seconds."""

    def __init__(self, parameters: list[Tensor], weight_decay: float) -> None:
        self._parameters, self._weight_decay = parameters, weight_decay
        self._means, self._squares = ([torch.zeros_like(values) for values in parameters] for _ in range(2))
        self._steps = [values.new_zeros(()) for values in parameters]

    def update_parameters(self, loss: Tensor, learning_rate: float) -> None:
        """Take one step down the gradient of `loss`."""
        # The fused kernel needs each gradient in the memory layout of its parameter.
        gradients = [gradient.contiguous() for gradient in torch.autograd.grad(loss, self._parameters)]
        with torch.no_grad():
            adamw(
                self._parameters,
                gradients,
                self._means,
                self._squares,
                [],
                self._steps,
                fused=True,
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=learning_rate,
                weight_decay=self._weight_decay,
                eps=1e-8,
                maximize=False,
            )


def train_network(
    model: nn.Module,
    loss: Callable[[int], Tensor],
    schedule: Schedule,
    label: str | None,
    end_epoch: Callable[[], Tensor | None] = lambda: None,
) -> int:
    """Train `model` in place on `loss(batch size)`, with a progress bar if `label` is set.

    Return the number of epochs run.

    `end_epoch` may return a validation error: one number, or one for each member of a stacked model, whose tensors
    then all start with the member axis. Each member is restored to its own best epoch, and training stops once none
    has improved for `schedule.early_stopping_epochs` epochs.
    """
    optimiser = _AdamW(list(model.parameters()), schedule.weight_decay)
    total_steps = schedule.epochs * schedule.steps
    state, best_state = model.state_dict(), {}
    best_errors: Tensor | None = None
    epoch = improved_at = 0
    with tqdm(total=total_steps, desc=label, unit="step", mininterval=0.5, disable=not label) as bar:
        for epoch in range(1, schedule.epochs + 1):
            for step in range((epoch - 1) * schedule.steps, epoch * schedule.steps):
                rate_factor = min(
                    (step + 1) / (0.1 * total_steps), (1 + math.cos(math.pi * step / total_steps)) / 2
                )
                optimiser.update_parameters(loss(schedule.batch), schedule.learning_rate * rate_factor)
                bar.update()
            with torch.no_grad():
                errors = end_epoch()
            if errors is None:
                continue
            if best_errors is None:
                best_errors, best_state = (
                    torch.full_like(errors, math.inf),
                    {name: current.clone() for name, current in state.items()},
                )
            if (improved := errors < best_errors).any():
                best_errors, improved_at = torch.fmin(errors, best_errors), epoch
                for name, current in state.items():
                    best_state[name][improved] = current[improved]
            elif epoch - improved_at >= schedule.early_stopping_epochs:
                bar.total = bar.n
                break
    if best_state:
        model.load_state_dict(best_state)
    return epoch
