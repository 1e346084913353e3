"""Write a new site's files to one directory, which `install.sh --enrolled` and `damsight host` both accept."""

import shutil
from pathlib import Path
from urllib.parse import urlsplit

import tomlkit

from edge_runtime.errors import DamsightError
from edge_runtime.files import create_directory_atomically
from edge_runtime.model.file import read_model
from edge_runtime.mqtt.endpoint import parse_endpoint
from edge_runtime.site.file import read_site
from edge_runtime.updates.keys import read_public_keys
from export.release.authority import CertificateAuthority

# The entries of an enrolled site's directory.
SITE_FILE, MODEL_FILE, TRUST_FILE, OPERATOR_FILE, CREDENTIALS_DIRECTORY = (
    "site.toml",
    "model",
    "signing.pub",
    "operator.pub",
    "credentials",
)

RESERVED_NAMES = ("hub", "publisher")  # a certificate with such a name has the centre's rights at the broker
MAX_NAME_BYTES = 64  # the X.509 limit for a common name


class EnrolmentError(DamsightError):
    """A site cannot be enrolled with these arguments."""


def enrol_site(
    site_file: Path,
    authority: Path,
    uplink: str,
    output_directory: Path,
    hosted: bool = False,
    model: Path | None = None,
    trust: Path | None = None,
    operator: Path | None = None,
) -> str:
    """Create `output_directory` atomically, and return the site's name.

    Raises `EnrolmentError` for invalid arguments, and `AuthorityError` for an unusable `authority`.

    `authority` is the directory with ca.pem and ca.key, and `uplink` is the central broker's URL. `model`, `trust`
    and `operator` are optional files to validate and copy. With `hosted`, the central broker becomes the site's
    only broker.
    """
    site = read_site(site_file)
    if site.name in RESERVED_NAMES or len(site.name.encode()) > MAX_NAME_BYTES:
        raise EnrolmentError(
            f"the site {site.name!r} needs another name: a name may be up to {MAX_NAME_BYTES} bytes long, "
            f"and the names {' and '.join(RESERVED_NAMES)} are the centre's own"
        )
    if output_directory.exists():
        raise EnrolmentError(
            f"{output_directory} exists, and a site's key is never overwritten: name another directory"
        )
    if not uplink.startswith("mqtts://") or urlsplit(uplink).query:
        raise EnrolmentError("write the uplink like mqtts://centre.example:8883, without options")
    if model:
        read_model(model).check_compatibility(site)
    for key_file in filter(None, (trust, operator)):
        read_public_keys(key_file)
    certificate, key = CertificateAuthority(authority).issue_certificate(site.name)
    output_directory.absolute().parent.mkdir(parents=True, exist_ok=True)
    with create_directory_atomically(output_directory) as staging_directory:
        staging_directory.mkdir(0o700)
        (credentials := staging_directory / CREDENTIALS_DIRECTORY).mkdir(0o700)
        for name, content in (("uplink.pem", certificate), ("uplink.key", key)):
            (credentials / name).touch(0o600)
            (credentials / name).write_bytes(content)
        shutil.copyfile(authority / "ca.pem", credentials / "uplink-ca.pem")
        for name, source in ((MODEL_FILE, model), (TRUST_FILE, trust), (OPERATOR_FILE, operator)):
            if source:
                shutil.copyfile(source, staging_directory / name)
        (staging_directory / SITE_FILE).write_text(
            _add_broker_settings(site_file.read_text("utf-8-sig"), uplink, hosted), "utf-8"
        )
        links = read_site(staging_directory / SITE_FILE).gateway
        parse_endpoint(None, links.broker if hosted else links.uplink)
    return site.name


def _add_broker_settings(text: str, url: str, hosted: bool) -> str:
    """Return the site file `text` with `url` as its uplink, or as its broker if `hosted` (such a site has no
    loggers).
    """
    document = tomlkit.parse(text)
    links = document.setdefault("gateway", tomlkit.table())
    files = {"ca_file": "uplink-ca.pem", "cert_file": "uplink.pem", "key_file": "uplink.key"}
    links.pop("uplink", None)
    link = tomlkit.inline_table()  # valid in any TOML form of [gateway]
    link.update({"url": url} | {key: f"{CREDENTIALS_DIRECTORY}/{name}" for key, name in files.items()})
    links["broker" if hosted else "uplink"] = link
    return document.as_string()
