import json
import subprocess
from contextlib import suppress
from shutil import which

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_runtime.model.file import MAX_BYTES
from edge_runtime.protocol.release import KeyList, RejectedError, Release
from edge_runtime.updates import trust
from edge_runtime.updates.keys import KeyFileError, read_public_keys
from edge_runtime.updates.trust import Trust, admit_statement, apply_trust_anchor
from tests.support.broker import require_dependency
from tests.support.releases import SigningKey


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    return [SigningKey(tmp_path_factory.mktemp("key")) for _ in range(3)]


def sign_release(key, counter=1, site="alto", size=10):
    return key.sign_statement(Release(site=site, counter=counter, sha256="ab" * 32, size=size)).envelope


def sign_key_list(key, *listed, counter=1):
    return key.sign_statement(
        KeyList(site="alto", counter=counter, keys=tuple(k.public_key for k in listed))
    ).envelope


def build_trust_state(first_key, *envelopes):
    state = apply_trust_anchor(Trust(), [first_key.public_key])
    for envelope in envelopes:
        state, _ = admit_statement(state, "alto", envelope)
    return state


def test_validly_signed_release_raises_the_counter(keys):
    state, statement = admit_statement(build_trust_state(keys[0]), "alto", sign_release(keys[0], 7))
    assert (state.counter, statement.sha256) == (7, "ab" * 32)


def test_each_refusal_has_its_reason(keys):
    trusted_key, other, _ = keys
    state = build_trust_state(trusted_key, sign_release(trusted_key, 5))
    for envelope, error_type, expected_message in [
        (sign_release(other, 6), trust.UnknownKeyError, "unknown key"),
        (
            sign_release(trusted_key, 6).replace(b'"counter":6', b'"counter":9'),
            trust.IntegrityError,
            "changed",
        ),
        (sign_release(trusted_key, 6, site="baixo"), trust.SiteMismatchError, "'baixo', not 'alto'"),
        (sign_release(trusted_key, 5), trust.OutdatedError, "5 is not above 5"),
        (sign_release(trusted_key, 4), trust.OutdatedError, "4 is not above 5"),
        (sign_release(trusted_key, 6, size=MAX_BYTES + 1), trust.ModelTooLargeError, "is the most"),
        (sign_release(trusted_key, 6).replace(b'"format":1', b'"format":2'), RejectedError, "format 2"),
        (sign_release(trusted_key, 6) + b" " * 2**16, RejectedError, "larger than 64 KiB"),
        (b"[" * 60_000, RejectedError, "no release"),
        (b"\xff", RejectedError, "no release"),
    ]:
        with pytest.raises(error_type, match=expected_message):
            admit_statement(state, "alto", envelope)


def test_release_is_rejected_without_trusted_keys(keys):
    with pytest.raises(trust.UnknownKeyError, match="--trust"):
        admit_statement(Trust(), "alto", sign_release(keys[0]))


def test_unknown_statement_field_is_rejected(keys):
    class Later(Release, frozen=True, tag="model"):
        not_before: int = 1

    envelope = keys[0].sign_statement(Later(site="alto", counter=1, sha256="ab" * 32)).envelope
    with pytest.raises(RejectedError, match=r"does not understand.*not_before"):
        build_trust_state(keys[0], envelope)


def test_no_bit_flip_changes_the_admitted_statement(keys):
    state, envelope = build_trust_state(keys[0]), sign_release(keys[0])
    signed, admitted_count = admit_statement(state, "alto", envelope), 0
    for index in range(len(envelope)):
        for bit in (1, 32, 128):
            with suppress(RejectedError):
                changed = envelope[:index] + bytes([envelope[index] ^ bit]) + envelope[index + 1 :]
                assert admit_statement(state, "alto", changed) == signed
                admitted_count += 1
    assert admitted_count <= 1  # the last base64 character has unused bits


def test_a_key_is_replaced_in_two_steps_and_never_comes_back(keys):
    old, new, _ = keys
    both = build_trust_state(old, sign_key_list(old, old, new))
    admit_statement(both, "alto", sign_release(old))
    admit_statement(both, "alto", sign_release(new))
    state, _ = admit_statement(both, "alto", sign_key_list(new, new, counter=2))
    assert state.keys == {new.public_key}
    for envelope in (
        sign_release(old),
        sign_key_list(old, old, counter=3),
        sign_key_list(new, new, old, counter=3),
    ):
        with pytest.raises(trust.UnknownKeyError, match="revoked"):
            admit_statement(state, "alto", envelope)


def test_key_list_must_include_its_signer(keys):
    with pytest.raises(trust.SelfRevocationError):
        build_trust_state(keys[0], sign_key_list(keys[0], keys[1]))


def test_revoking_a_key_discards_its_counter(keys):
    lost, spare, _ = keys
    state = build_trust_state(lost, sign_key_list(lost, lost, spare), sign_release(lost, 2**61))
    with pytest.raises(trust.OutdatedError):
        admit_statement(state, "alto", sign_release(spare, 9))
    state, _ = admit_statement(state, "alto", sign_key_list(spare, spare, counter=2))
    assert admit_statement(state, "alto", sign_release(spare, 9))[0].counter == 9


def test_a_restart_keeps_a_rotation_and_another_trust_file_ends_it(keys):
    old, new, third = keys
    state = build_trust_state(old, sign_key_list(old, old, new), sign_key_list(new, new, counter=2))
    stored = msgspec.json.decode(msgspec.json.encode(state), type=Trust)
    assert apply_trust_anchor(stored, [old.public_key]).keys == {new.public_key}
    assert apply_trust_anchor(stored, [old.public_key, third.public_key]).keys == {third.public_key}


@given(
    st.lists(st.tuples(st.integers(0, 2), st.integers(1, 6), st.frozensets(st.integers(0, 2))), max_size=12)
)
def test_in_any_order_nothing_is_admitted_twice_and_a_key_remains(keys, steps):
    state, admitted = build_trust_state(keys[0]), set()
    for signer, counter, listed in steps * 2:
        key, before = keys[signer], state
        envelope = (
            sign_key_list(key, *(keys[i] for i in listed), counter=counter)
            if listed
            else sign_release(key, counter)
        )
        with suppress(RejectedError):
            state, _ = admit_statement(state, "alto", envelope)
            assert key.public_key in before.keys and envelope not in admitted
            admitted.add(envelope)
        assert state.keys and state.revoked >= before.revoked and not state.keys & state.revoked


def test_a_trust_file_holds_public_keys_only(keys, tmp_path):
    path = tmp_path / "signing.pub"
    both = keys[0].public_file.read_bytes() + b"the spare\n" + keys[1].public_file.read_bytes()
    path.write_bytes(b"\xef\xbb\xbf" + both.replace(b"\n", b"\r\n"))
    assert read_public_keys(path) == [keys[0].public_key, keys[1].public_key]
    for content, expected_message in [
        (keys[0].file.read_bytes(), "private key"),
        (b"", "PEM"),
        (both.replace(b"MCow", b"MFkw", 1), "Ed25519"),
    ]:
        path.write_bytes(content)
        with pytest.raises(KeyFileError, match=expected_message):
            read_public_keys(path)


def test_openssl_checks_a_signature_as_the_format_is_documented(keys, tmp_path):
    require_dependency(which("openssl"), "this test needs OpenSSL's command line")
    envelope = sign_release(keys[0])
    statement = envelope[envelope.index(b'"statement":') + 12 : -1]
    (tmp_path / "signed").write_bytes(b"damsight release\n" + statement)
    (tmp_path / "signature").write_bytes(msgspec.convert(json.loads(envelope)["signature"], bytes))
    command = ["openssl", "pkeyutl", "-verify", "-pubin", "-rawin", "-in", "signed", "-sigfile", "signature"]
    result = subprocess.run([*command, "-inkey", keys[0].public_file], cwd=tmp_path, capture_output=True)
    assert result.returncode == 0, result
