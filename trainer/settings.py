"""The hyperparameters of training. docs/methods.md describes each, and where it departs from the papers."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

Count = Annotated[int, Meta(ge=1, le=100_000)]
Size = Annotated[int, Meta(ge=1, le=1024)]
Rate = Annotated[float, Meta(gt=0, le=1)]


class Settings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The hyperparameters of CLMTKD and PKMA, which `--set` overrides."""

    # CLMTKD
    teachers: Size = 50
    teacher_width: Size = 16
    teacher_layers: Size = 2
    teacher_heads: Size = 2
    teacher_hidden: Size = 48
    teacher_epochs: Count = 2  # in each stage
    teacher_steps: Count = 12  # in an epoch
    pretrained: bool = True  # whether the teachers start from those that learnt on simulated dams
    distance: Literal["errors", "weights"] = "errors"
    base_clusters: Size = 5
    base_seeds: Size = 5  # for each of three methods
    clusters: Size = 3  # k
    best: Size = 12  # b
    student_width: Size = 32
    student_epochs: Count = 5
    student_steps: Count = 80
    alpha: Annotated[float, Meta(ge=0, le=1)] = 0.8
    batch: Size = 32
    learning_rate: Rate = 8e-3
    # PKMA
    zones: Size | None = None  # k; at the elbow if it is not given
    forecast_max_spacing: Count = 2  # days; the network is not trained if no point is read this often
    forecast_heads: Literal[1, 2, 3, 4, 6] = 3
    forecast_epochs: Count = 12
    forecast_steps: Count = 40
    forecast_batch: Size = 128
    forecast_learning_rate: Rate = 5e-3
    tune_budget: Size = 12  # the number of training runs

    def __post_init__(self) -> None:
        if self.teacher_width % self.teacher_heads:
            raise ValueError("`teacher_width` must be a multiple of `teacher_heads`")
