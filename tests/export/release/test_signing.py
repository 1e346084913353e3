import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

from edge_runtime.updates.keys import KeyFileError, read_public_keys
from export.release.signing import Signer
from tests.support.releases import SigningKey, run_damsight


def test_keygen_makes_a_private_key_and_never_overwrites_it(tmp_path):
    directory = tmp_path / "new" / "keys"
    output = run_damsight("keygen", "--out", directory)
    private, content = directory / "signing.key", (directory / "signing.key").read_bytes()
    assert private.stat().st_mode & 0o777 == 0o600
    assert read_public_keys(directory / "signing.pub") == [Signer(private).public_key]
    assert Signer(private).public_key[:12] in output
    assert "never overwritten" in run_damsight("keygen", "--out", directory, status=1)
    assert private.read_bytes() == content


def test_the_counter_is_the_time_but_rises_when_the_clock_is_set_back(tmp_path):
    key, before = SigningKey(tmp_path), time.time_ns() // 10**6
    first = key.allocate_counter()
    assert before <= first <= time.time_ns() // 10**6
    with mock.patch("time.time_ns", lambda: 0):
        assert Signer(key.file).allocate_counter() == first + 1


def test_two_signers_at_once_never_share_a_counter(tmp_path):
    key = SigningKey(tmp_path)
    with mock.patch("time.time_ns", lambda: 0), ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(lambda _: Signer(key.file).allocate_counter(), range(20))) == list(
            range(1, 21)
        )


def test_a_wrong_key_or_counter_file_is_named(tmp_path):
    key = SigningKey(tmp_path)
    with pytest.raises(KeyFileError, match=r"signing\.pub is not an unencrypted Ed25519 private key"):
        Signer(key.public_file)
    (tmp_path / "signing.key.counter").write_text("soon")
    with pytest.raises(KeyFileError, match=r"signing\.key\.counter must hold"):
        key.allocate_counter()
