"""Locates and reads the files that contain passwords and keys."""

import os
from pathlib import Path

from edge_runtime.errors import DamsightError


class SecretError(DamsightError):
    """A secret file cannot be read. The message never includes the file's content."""


def resolve_secret_path(path: Path) -> Path:
    """Return the systemd credential with the same file name as `path` if it exists, otherwise `path`.

    The same site file therefore works with and without systemd.
    """
    directory = os.environ.get("CREDENTIALS_DIRECTORY")
    return credential if directory and (credential := Path(directory, path.name)).is_file() else path


def read_secret(path: Path) -> str:
    """Return the text of the secret file without leading or trailing newlines.

    Raise SecretError if it is unreadable.
    """
    try:
        return resolve_secret_path(path).read_text("utf-8-sig").strip("\r\n")
    except OSError as error:
        raise SecretError(f"cannot read the secret in {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SecretError(f"{path} is not UTF-8: save it as UTF-8") from None
