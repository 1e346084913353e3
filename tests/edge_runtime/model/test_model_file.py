import io
import json
import pickle
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_runtime.errors import ModelError
from edge_runtime.model.file import parse_model
from edge_runtime.site.file import parse_site


def replace_member(model, name, content):
    source = zipfile.ZipFile(io.BytesIO(model.content))
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for member, data in (
            {member: source.read(member) for member in source.namelist()} | {name: content}
        ).items():
            archive.writestr(member, data)
    return packed.getvalue()


def to_npy_bytes(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def test_it_holds_only_json_graphs_and_plain_arrays_and_no_local_path(dam):
    archive = zipfile.ZipFile(dam.model_file)
    assert {name.rsplit(".", 1)[1] for name in archive.namelist()} == {"json", "onnx", "npy"}
    assert not any(b".py" in archive.read(f"{graph}.onnx") for graph in dam.model.graphs)
    sizes = {name: array.size for name, array in dam.model.read_arrays("weights/expected").items()}
    student = sum(size for name, size in sizes.items() if not name.startswith("teacher"))
    assert 8000 < student < 12_000


@settings(max_examples=40)
@given(position=st.floats(0, 0.99), bit=st.integers(0, 7))
def test_a_flipped_bit_is_refused_or_changes_nothing(dam, position, bit):
    content = bytearray(dam.model.content)
    content[int(position * len(content))] ^= 1 << bit
    try:
        assert parse_model(bytes(content)).header == dam.model.header
    except ModelError as error:
        assert "model" in str(error)


def test_an_invalid_archive_member_is_rejected(dam):
    header = json.loads(zipfile.ZipFile(dam.model_file).read("model.json"))
    output = dam.model.read_arrays("vectors/expected")["output"]
    for name, content, message in (
        ("model.json", json.dumps(header | {"format": 3}), "has format 3"),
        ("model.json", json.dumps(header | {"format": 1}), "damaged"),
        ("model.json", "{", "damaged"),
        ("vectors/expected/output.npy", to_npy_bytes(output + 0.01), "does not give what torch gave"),
        ("history/times.npy", to_npy_bytes(np.array([{}], object)), "damaged"),
        ("expected.onnx", b"junk", "cannot load"),
    ):
        with pytest.raises(ModelError, match=message):
            parse_model(replace_member(dam.model, name, content))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("simulated-arch", "other", "for the site"),
        ("channels.air", "channels.T", "'air'"),
        ('"mm"', '"cm"', "retrain"),
    ],
)
def test_a_model_must_fit_the_site(dam, old, new, message):
    with pytest.raises(ModelError, match=message):
        dam.model.check_compatibility(parse_site(dam.site_file.read_text().replace(old, new)))


def test_a_model_can_be_passed_to_a_worker_process(dam):
    copy = pickle.loads(pickle.dumps(dam.model))
    assert (copy.sha256, copy.graphs.keys()) == (dam.model.sha256, dam.model.graphs.keys())
