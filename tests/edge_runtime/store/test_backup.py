import os
from unittest import mock

from click.testing import CliRunner

from edge_runtime.cli import main
from tests.support.gateway_harness import GatewayHarness


def test_every_file_of_a_backup_is_synced_before_its_rename_and_its_parent_after(tmp_path):
    (models := tmp_path / "state/models").mkdir(parents=True)
    (models / "a.model").write_bytes(b"weights")
    backup, synced = tmp_path / "backup", set()
    with (
        GatewayHarness(models.parent),
        mock.patch("os.fsync", lambda descriptor: synced.add((os.fstat(descriptor).st_ino, backup.exists()))),
    ):
        result = CliRunner().invoke(main, ["backup", "--state", str(models.parent), "--out", str(backup)])
    assert result.exit_code == 0 and (backup / "models/a.model").read_bytes() == b"weights"
    expected = {(path.stat().st_ino, False) for path in (backup, *backup.rglob("*"))}
    assert synced == expected | {(tmp_path.stat().st_ino, True)}
