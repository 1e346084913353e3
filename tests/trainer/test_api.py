from datetime import date

import pandas as pd
import pytest
from click.testing import CliRunner

from edge_runtime.errors import HistoryError
from trainer import api
from trainer.cli import main as group


def test_a_dataframe_replays_as_the_command_does(dam, tmp_path):
    arguments = [
        dam.site_file,
        dam.model_file,
        dam.history_file,
        "--out",
        tmp_path / "scores.csv",
        "--from",
        "2022-01-01",
    ]
    assert CliRunner().invoke(group, ["replay", *map(str, arguments)]).exit_code == 0
    written = pd.read_csv(tmp_path / "scores.csv", keep_default_na=False)
    site = api.read_site(dam.site_file)
    history = api.read_history(site, dam.history_file).tz_localize(None)[::-1]
    scores = api.replay(site, api.read_model(dam.model_file), history, since=date(2022, 1, 1))
    assert list(written.columns[:8]) == [
        "time",
        "point",
        "measured",
        "expected",
        "lower",
        "upper",
        "forecast",
        "status",
    ]
    pd.testing.assert_frame_equal(scores.assign(time=scores.time.map(pd.Timestamp.isoformat)), written)


@pytest.mark.parametrize(
    ("history", "message"),
    [
        (pd.DataFrame({"crest": [1.0]}), "DatetimeIndex"),
        (pd.DataFrame({"Crest": [1.0]}, pd.to_datetime(["2020-01-01"])), "one column for each channel"),
        (pd.DataFrame({"crest": ["high"]}, pd.to_datetime(["2020-01-01"])), "high"),
    ],
)
def test_an_invalid_dataframe_is_explained(dam, history, message):
    with pytest.raises(HistoryError, match=message):
        api.replay(dam.site, dam.model, history)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--set", "teachers=0"], "teachers"),
        (["--set", "teacher=3"], "The settings are"),
        (["--until", "May"], "--until"),
    ],
)
def test_an_invalid_option_of_train_is_explained(dam, tmp_path, arguments, message):
    files = map(str, [dam.site_file, dam.history_file, "--out", tmp_path / "model"])
    result = CliRunner().invoke(group, ["train", *files, *arguments])
    assert result.exit_code == 2 and message in result.output


def test_an_input_is_never_overwritten(dam):
    files = map(str, [dam.site_file, dam.history_file, "--out", dam.history_file])
    assert "one of the inputs" in CliRunner().invoke(group, ["train", *files]).output
