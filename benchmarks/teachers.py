"""Times the teachers beside plain torch, beside darts, and beside the paper's recipe.

    DAMSIGHT_SHARED=DIRECTORY python -m benchmarks.teachers [stack] [darts] [recipe] [--device cuda] [--sample N]

`stack`: 50 stacked teachers, and a loop over 50 `torch.nn.TransformerEncoder` models that start from the same
weights and see the same batches. The run fails unless both end with the same outputs.
`darts`: one teacher, and darts' `TransformerModel` with as many parameters. It needs `pip install "darts[torch]"`.
`recipe`: `damsight train` on the ICOLD dam to 2008, as a whole process, and the paper's 50 teachers for each of
six points. Of those 300, a sample is trained and its time is scaled; the paper's students are not counted.

On the CPU, all runs on one thread and the times are CPU times. On a GPU they are wall times.
"""

import importlib.util
import logging
import math
import os
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from statistics import geometric_mean, mean

import click
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from edge_runtime.errors import DamsightError
from edge_runtime.model.file import read_model
from edge_runtime.model.lags import SPANS
from edge_runtime.readings import Readings, slice_readings
from tests.support.icold_dam import (
    DEFORMATION,
    LEVEL,
    SITE,
    TOE,
    compute_mse_ratio_to_hst,
    find_workbook,
    get_year_end,
    read_icold,
)
from tests.support.teachers import (
    FEATURES,
    POINTS,
    ROWS,
    SETTINGS,
    ReferenceTeacher,
    build_stacked_teachers,
    extract_teacher,
    generate_examples,
)
from trainer.clmtkd.teachers import TOKENS
from trainer.evaluation.scoring import score_after_origin
from trainer.networks.loop import Schedule, choose_device, to_tensor, train_network
from trainer.research.raw import RawFactors

ROUNDS = 3  # the fastest round is reported
EARLY_STOPPING_EPOCHS, MAX_EPOCHS = 10, 200  # for the paper's teachers; it states no number of epochs


@torch.no_grad()
def read_clock(device: torch.device) -> float:
    """Return seconds: wall time after synchronising on a GPU, otherwise the CPU time of this process and its
    children.
    """
    if device.type == "cuda":
        torch.cuda.synchronize()
        return time.perf_counter()
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def measure_seconds(function: Callable[[], object], device: torch.device) -> float:
    """Call `function` and return its duration by `read_clock`."""
    start = read_clock(device)
    function()
    return read_clock(device) - start


def train_on_batches(model: nn.Module, inputs: Tensor, targets: Tensor, batches: Tensor) -> None:
    """Train `model` for one step on each of `batches`: row indices [step, sample], or [step, teacher, sample] for a
    stack.
    """
    steps = iter(batches)

    def compute_loss(batch: int) -> Tensor:
        rows = next(steps)
        return ((model(inputs[rows]) - targets[rows]) ** 2).mean(dim=(-2, -1)).sum()

    train_network(
        model,
        compute_loss,
        Schedule(epochs=1, steps=len(batches), batch=batches.shape[-1], learning_rate=3e-4),
        None,
    )


def count_parameters(model: nn.Module) -> int:
    """Return the number of scalar parameters of `model`."""
    return sum(values.numel() for values in model.parameters())


def compare_with_loop(device: torch.device, batch: int, steps: int = 20) -> None:
    """Print the time of a training step for the stacked teachers and for a loop over the same networks.

    Exit if their outputs differ.
    """
    inputs, targets = generate_examples(device)
    teachers = build_stacked_teachers(SETTINGS.teachers, device)
    references = [extract_teacher(teachers, member) for member in range(SETTINGS.teachers)]

    def train_sequentially(batches: Tensor) -> None:
        for member, model in enumerate(references):
            train_on_batches(model, inputs, targets, batches[:, member])

    stacked_seconds = loop_seconds = math.inf
    for batches in torch.randint(ROWS, (ROUNDS, steps, len(references), batch), device=device):
        stacked_seconds = min(
            stacked_seconds,
            measure_seconds(partial(train_on_batches, teachers, inputs, targets, batches), device),
        )
        loop_seconds = min(loop_seconds, measure_seconds(partial(train_sequentially, batches), device))
    outputs = torch.stack([model(inputs[:32]) for model in references]).detach()
    relative_difference = float((teachers.predict(inputs[:32]) - outputs).std() / outputs.std())
    if not relative_difference < 0.05:
        sys.exit(
            f"The stack and the loop are not the same networks: their outputs are {relative_difference:.1%} apart."
        )
    print(
        f"{len(references)} teachers of {count_parameters(references[0]):,} parameters, batch {batch}: "
        f"{1e3 * stacked_seconds / steps:.1f} ms a "
        f"step stacked, {1e3 * loop_seconds / steps:.1f} ms in a loop: "
        f"{loop_seconds / stacked_seconds:.1f}x (outputs {relative_difference:.2%} apart)"
    )


def compare_with_darts(device: torch.device, epochs: int = 10) -> None:
    """Print the training throughput, in samples a second, of the teachers and of a darts `TransformerModel` of
    equal size.
    """
    from darts import TimeSeries
    from darts.models import TransformerModel

    logging.getLogger("pytorch_lightning").setLevel(logging.ERROR)
    warnings.simplefilter("ignore")
    inputs, targets = generate_examples(device)
    table = np.random.default_rng(0).normal(size=(ROWS + TOKENS, FEATURES)).astype(np.float32)
    points, loads = (TimeSeries.from_values(part) for part in np.split(table, [POINTS], axis=1))
    no_output_options = {"enable_progress_bar": False, "enable_model_summary": False}

    def fit_darts_model() -> TransformerModel:
        return TransformerModel(
            input_chunk_length=TOKENS,
            output_chunk_length=1,
            d_model=SETTINGS.teacher_width,
            nhead=SETTINGS.teacher_heads,
            num_encoder_layers=1,
            num_decoder_layers=1,
            dim_feedforward=64,  # its decoder has a second attention, so this evens the sizes
            dropout=0.0,
            batch_size=SETTINGS.batch,
            n_epochs=epochs,
            optimizer_kwargs={"fused": True},
            pl_trainer_kwargs=no_output_options | {"accelerator": device.type, "devices": 1},
        ).fit(points, past_covariates=loads)

    parameter_count = count_parameters(fit_darts_model().model)
    darts_rate = ROWS * epochs / min(measure_seconds(fit_darts_model, device) for _ in range(ROUNDS))
    print(
        f"darts' TransformerModel, {parameter_count:,} parameters, batch {SETTINGS.batch}: {darts_rate:,.0f} samples/s"
    )
    for count, steps in ((1, 200), (SETTINGS.teachers, 20)):
        teachers, batches = (
            build_stacked_teachers(count, device),
            torch.randint(ROWS, (steps, count, SETTINGS.batch), device=device),
        )
        run_training = partial(train_on_batches, teachers, inputs, targets, batches)
        teacher_rate = batches.numel() / min(measure_seconds(run_training, device) for _ in range(ROUNDS))
        print(
            f"{'One teacher alone' if count == 1 else f'Summed over a stack of {count}'}, "
            f"{count_parameters(teachers) // count:,} parameters: {teacher_rate:,.0f} samples/s, "
            f"{teacher_rate / darts_rate:.1f}x"
        )


def train_paper_teacher(
    readings: Readings, point: str, origin: int, device: torch.device
) -> tuple[float, int, float]:
    """Train one teacher as in the paper: ten raw factors, Adam at 1e-4, batches of 8, early stopping.

    Return the training time in seconds, the epoch count, and the ratio of its test MSE to that of HST.
    """
    series, history_count = readings[point], len(readings[point].slice_period(last=origin))
    training_count = int(0.8 * history_count)
    inputs = to_tensor(
        RawFactors(readings[LEVEL], TOE, series.times[:training_count]).build_sequence(series.times), device
    )
    centre, std = series.values[:training_count].mean(), series.values[:training_count].std()
    targets = to_tensor((series.values[:, None] - centre) / std, device)
    # The size in the paper's table 2.
    model = ReferenceTeacher(inputs.shape[2], SPANS, width=64, heads=4, hidden=200, points=1).to(device)
    optimiser = torch.optim.Adam(model.parameters(), 1e-4, fused=True)
    start, outputs, errors = read_clock(device), [], []
    while not errors or len(errors) < min(np.argmin(errors) + 1 + EARLY_STOPPING_EPOCHS, MAX_EPOCHS):
        for rows in torch.randperm(training_count, device=device).split(8):
            optimiser.zero_grad()
            mse_loss(model(inputs[rows]), targets[rows]).backward()
            optimiser.step()
        with torch.no_grad():
            errors.append(
                float(
                    mse_loss(
                        model(inputs[training_count:history_count]), targets[training_count:history_count]
                    )
                )
            )
            seconds = read_clock(device) - start
            outputs.append(model(inputs[history_count:])[:, 0].cpu().numpy())
            start = read_clock(device) - seconds  # exclude the test time
    return (
        seconds,
        len(errors),
        compute_mse_ratio_to_hst(readings, point, origin, outputs[np.argmin(errors)] * std + centre),
    )


def compare_with_paper_recipe(device: torch.device, sample: int) -> None:
    """Print the time and accuracy of `damsight train` and of the paper's recipe, extrapolated from `sample`
    teachers.
    """
    (site, readings), origin = read_icold(), get_year_end(2008)
    with tempfile.TemporaryDirectory() as directory:
        (site_file := Path(directory, "site.toml")).write_text(SITE)
        command = [
            sys.executable,
            "-c",
            "from trainer.cli import main; main()",
            "train",
            site_file,
            find_workbook(),
        ]
        command += ["--out", Path(directory, "model"), "--until", "2008-12-31", "--device", device.type]
        one_thread = os.environ | {"OMP_NUM_THREADS": "1"}
        command_seconds = measure_seconds(
            partial(subprocess.run, command, check=True, capture_output=True, env=one_thread), device
        )
        model = read_model(Path(directory, "model"))
    points = list(islice(cycle(DEFORMATION), sample))
    scores = score_after_origin(site, model, readings, origin, slice_readings(readings, origin + 1)).scores
    model_errors = [
        compute_mse_ratio_to_hst(readings, name, origin, scores[name]["expected"].to_numpy())
        for name in points
    ]
    seconds, epochs, errors = zip(
        *(train_paper_teacher(readings, name, origin, device) for name in points), strict=True
    )
    count = SETTINGS.teachers * len(site.points)
    paper_seconds = mean(seconds) * count
    print(
        f"damsight train, whole process: {command_seconds:.1f} s. The paper's recipe, scaled from "
        f"{sample} of its {count} "
        f"teachers ({mean(epochs):.0f} epochs each): {paper_seconds:,.0f} s. {paper_seconds / command_seconds:.0f}x\n"
        f"Test MSE over HST's on the sample's points: {geometric_mean(model_errors):.2f}, and "
        f"{geometric_mean(errors):.2f} for the sampled teachers"
    )


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(["stack", "darts", "recipe"]))
@click.option("--device", "name", type=click.Choice(["cpu", "cuda"]), default="cpu", show_default=True)
@click.option(
    "--sample", type=click.IntRange(1), default=3, show_default=True, help="Of the paper's teachers."
)
def main(parts: tuple[str, ...], name: str, sample: int) -> None:
    try:
        device = choose_device(name)
    except DamsightError as error:
        sys.exit(str(error))
    torch.set_num_threads(1)
    torch.manual_seed(0)
    if "stack" in parts or not parts:
        for batch in (SETTINGS.batch, 8):  # the default, and the paper's
            compare_with_loop(device, batch)
    if "darts" in parts or not parts:
        if importlib.util.find_spec("darts"):
            compare_with_darts(device)
        else:
            print("darts is not installed, so it was not timed.")
    if "recipe" in parts or not parts:
        compare_with_paper_recipe(device, sample)


if __name__ == "__main__":
    main()
