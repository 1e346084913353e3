"""Issues certificates with the fleet's certificate authority."""

import ssl
import tempfile
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from edge_runtime.errors import DamsightError

_PEM = serialization.Encoding.PEM


class AuthorityError(DamsightError):
    """A certificate authority's files are invalid, or a gateway would reject it."""


class CertificateAuthority:
    """The authority whose ca.pem and ca.key are in `directory`. Raises `AuthorityError` if it is unusable."""

    def __init__(self, directory: Path) -> None:
        self._path = directory / "ca.pem"
        try:
            self._certificate = x509.load_pem_x509_certificate(self._path.read_bytes())
            key = serialization.load_pem_private_key((directory / "ca.key").read_bytes(), password=None)
        except ValueError, TypeError, UnsupportedAlgorithm:
            key = None
        if not isinstance(key, ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey):
            raise AuthorityError(
                f"{directory} must hold ca.pem and ca.key, an unencrypted EC or RSA key, in PEM"
            )
        if key.public_key() != self._certificate.public_key():
            raise AuthorityError(f"in {directory}, ca.key is not the key of ca.pem")
        if self._certificate.not_valid_after_utc <= datetime.now(UTC):
            raise AuthorityError(f"{self._path} expired on {self._certificate.not_valid_after_utc.date()}")
        self._key = key
        self._check_handshake()

    def issue_certificate(
        self, name: str, usage: x509.ObjectIdentifier = ExtendedKeyUsageOID.CLIENT_AUTH
    ) -> tuple[bytes, bytes]:
        """Return a certificate for `name` and its key, in PEM. It expires with the authority's certificate."""
        key = ec.generate_private_key(ec.SECP256R1())
        certificate = (
            x509.CertificateBuilder()
            .subject_name(x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)]))
            .issuer_name(self._certificate.subject)
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(datetime.now(UTC) - timedelta(days=1))  # for a broker whose clock is behind
            .not_valid_after(self._certificate.not_valid_after_utc)
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            # Without this, a stolen certificate could impersonate a server with the site's name.
            .add_extension(x509.ExtendedKeyUsage([usage]), critical=False)
            .add_extension(self._get_key_identifier(), critical=False)  # strict verifiers require it
            .sign(self._key, hashes.SHA256())
        )
        private_pem = key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        return certificate.public_bytes(_PEM), private_pem

    def _get_key_identifier(self) -> x509.AuthorityKeyIdentifier:
        try:
            identifier = self._certificate.extensions.get_extension_for_class(x509.SubjectKeyIdentifier).value
        except x509.ExtensionNotFound:
            identifier = x509.SubjectKeyIdentifier.from_public_key(self._key.public_key())
        return x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(identifier)

    def _check_handshake(self) -> None:
        """Verify a server certificate of this authority as a gateway does, in an in-memory TLS handshake."""
        server_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        with tempfile.NamedTemporaryFile() as file:
            file.writelines(self.issue_certificate("handshake test", ExtendedKeyUsageOID.SERVER_AUTH))
            file.flush()
            server_context.load_cert_chain(file.name)
        client_context = ssl.create_default_context(cafile=self._path)
        client_context.check_hostname = False
        to_server, to_client = ssl.MemoryBIO(), ssl.MemoryBIO()
        client = client_context.wrap_bio(to_client, to_server)
        try:
            for peer in (client, server_context.wrap_bio(to_server, to_client, server_side=True)):
                with suppress(ssl.SSLWantReadError):
                    peer.do_handshake()
            client.do_handshake()
        except ssl.SSLCertVerificationError as error:
            raise AuthorityError(
                f"a gateway would reject the authority {self._path}: {error.verify_message}. It needs "
                "`keyUsage=keyCertSign`, a critical `basicConstraints=CA:TRUE` and a subject key identifier"
            ) from None
