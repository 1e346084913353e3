from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from export.release.authority import AuthorityError, CertificateAuthority


def write_authority(directory, omitted_extension=None):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=authority")
    now, pem = datetime.now(UTC), serialization.Encoding.PEM
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    for extension, is_critical in (
        (x509.BasicConstraints(ca=True, path_length=None), True),
        (x509.KeyUsage(*[False] * 5, True, True, False, False), True),
        (x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False),
    ):
        if type(extension) is not omitted_extension:
            builder = builder.add_extension(extension, is_critical)
    (directory / "ca.pem").write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(pem))
    (directory / "ca.key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )


def test_a_complete_authority_issues_certificates(tmp_path):
    write_authority(tmp_path)
    certificate, _ = CertificateAuthority(tmp_path).issue_certificate("alto")
    assert x509.load_pem_x509_certificate(certificate).subject.rfc4514_string() == "CN=alto"


@pytest.mark.parametrize("extension", [x509.KeyUsage, x509.BasicConstraints, x509.SubjectKeyIdentifier])
def test_an_authority_that_a_gateway_would_reject_is_refused(tmp_path, extension):
    write_authority(tmp_path, extension)
    with pytest.raises(AuthorityError, match="a gateway would reject"):
        CertificateAuthority(tmp_path)
