"""One point, and four samples. The teacher's errors are 1, 0, 2 and -3."""

import pytest
import torch

from trainer.research.losses import (
    make_attentive_imitation_loss,
    make_outlier_rejection_loss,
    make_teacher_bounded_loss,
)


def make_column(*values):
    return torch.tensor(values, dtype=torch.float64)[:, None]


READING, TEACHER, STUDENT = make_column(1, 2, 3, 4), make_column(2, 2, 5, 1), make_column(3, 2.5, 4, 4)


def evaluate_loss(loss):
    return loss(STUDENT, TEACHER[None], READING, torch.ones(1, 1))[:, 0].tolist()


def test_ail_trusts_the_teacher_by_its_error():
    # Its squared errors range over 9, so it is trusted by 8/9, 1, 5/9 and 0.
    loss = make_attentive_imitation_loss(make_column(1, 0, torch.nan, 2, -3), alpha=0.8)
    assert evaluate_loss(loss) == pytest.approx([3.2 + 0.2 * 8 / 9, 0.2 + 0.05, 0.8 + 0.2 * 5 / 9, 0])


def test_ail_never_pushes_the_student_away_from_the_teacher():
    assert (
        evaluate_loss(make_attentive_imitation_loss(make_column(2, 3), alpha=0))[-1] == 0
    )  # 1 - 9/5 would be negative


def test_tbr_adds_half_where_the_student_is_behind():
    # The student's squared errors are 4, 0.25, 1 and 0, against the teacher's 1, 0, 4 and 9.
    assert evaluate_loss(make_teacher_bounded_loss()) == [6, 0.375, 1, 0]
    assert evaluate_loss(make_teacher_bounded_loss(margin=3.5)) == [6, 0.375, 1.5, 0]


def test_tor_follows_the_teacher_past_an_outlying_reading():
    # The median is 0.1 and the median deviation 0.5, so errors beyond 2.22 are outliers.
    loss = make_outlier_rejection_loss(make_column(-0.4, 0.1, 0.6, torch.nan, 0.2, -3))
    assert evaluate_loss(loss) == [4, 0.25, 1, 9]
