import pytest

from edge_runtime.site.file import parse_site
from edge_runtime.times import to_iso
from trainer.history import read_history


@pytest.fixture
def read_files(tmp_path):
    """Reads files, given as contents or paths, into {channel: {ISO time without +00:00: value}}."""

    def read(*files, channels=("Level", "PZ1"), zone="UTC", history=""):
        paths = []
        for number, file in enumerate(files):
            if isinstance(file, str | bytes):
                content, file = file, tmp_path / f"file{number}.csv"
                file.write_bytes(content.encode() if isinstance(content, str) else content)
            paths.append(file)
        text = f'name = "dam"\ntimezone = "{zone}"\n[history]\n{history}\n'
        text += "".join(f'[channels."{name}"]\nrole = "point"\n' for name in channels)
        return {
            name: {
                to_iso(t).removesuffix("+00:00"): v
                for t, v in zip(s.times.tolist(), s.values.tolist(), strict=True)
            }
            for name, s in read_history(parse_site(text), paths).items()
        }

    return read
