"""Photos, from the `inspect` command to the outbox, and within the size limit."""

import os
from io import BytesIO

import pytest
from click.testing import CliRunner
from PIL import Image

from edge_runtime.commands._actions import build_action_commands
from edge_runtime.errors import DamsightError
from edge_runtime.gateway.photos import enqueue_next_photo
from edge_runtime.photos import JPEG_SIGNATURE, MAX_PHOTO_BYTES
from edge_runtime.protocol.photos import PHOTOS, decode_part
from edge_runtime.store.outbox import Priority
from edge_runtime.store.photos import PhotoTable
from edge_runtime.times import DAY, MINUTE
from tests.support.gateway import START
from tests.support.gateway_harness import GatewayHarness
from tests.support.surveillance import SITE, simulate_photo


def add_photo(harness, time):
    content = JPEG_SIGNATURE + os.urandom(MAX_PHOTO_BYTES - 3)
    harness.execute_request("photo", by="Ada", item="toe", time=time, content=content)
    return content


def test_inspect_stores_a_reencoded_photo_and_the_finding_despite_a_bad_file(tmp_path):
    (good_path := tmp_path / "good.jpg").write_bytes(simulate_photo(2000, 1000))
    (bad_path := tmp_path / "bad.jpg").write_text("<svg onload='alert(1)'/>")
    with GatewayHarness(tmp_path, SITE):
        pass
    arguments = ["toe", "emergency", "--state", tmp_path, "--by", "Ada", "--note", "sand boil"]
    arguments += ["--photo", bad_path, "--photo", good_path]
    result = CliRunner().invoke(build_action_commands()["inspect"], list(map(str, arguments)))
    assert "bad.jpg was not stored: it is no complete JPEG" in str(result.exception)

    with GatewayHarness(tmp_path, SITE) as harness:
        alert, photos = harness.open_alerts["inspection", "toe"], PhotoTable(harness.store.archive)
        assert alert.is_emergency and alert.action == "Lower the reservoir."
        (photo_id,) = photos.list_photo_ids("toe", alert.condition.time)
        content = photos.read_photo(photo_id)
    width, height = Image.open(BytesIO(content)).size
    assert height == pytest.approx(2 * width, abs=2) and 800 < height <= 1600
    assert len(content) <= MAX_PHOTO_BYTES and b"secret" not in content


def test_photos_are_bounded_in_count_and_sent_newest_first_at_the_daily_rate(tmp_path):
    with GatewayHarness(tmp_path, SITE) as harness:
        for _ in range(6):
            add_photo(harness, START)
        with pytest.raises(DamsightError, match="6 photos at most"):
            add_photo(harness, START)
        newest = add_photo(harness, START + 1)
        sent = {}
        for now in range(START, START + DAY, 10 * MINUTE):
            enqueue_next_photo(harness.store, 0.81, now)
            if payloads := harness.pop_published_payloads(PHOTOS, Priority.PHOTO):
                sent[now] = b"".join(decode_part(payload).content for payload in payloads)
    assert sent[START] == newest and START + 10 * MINUTE in sent
    assert len(sent) == 5, "two at once, then one every six hours"


def test_the_oldest_photos_are_dropped_at_the_size_limit(tmp_path):
    with GatewayHarness(
        tmp_path, SITE + "[gateway]\nmax_megabytes = 1\nphoto_megabytes_per_day = 0"
    ) as harness:
        for index in range(8):
            add_photo(harness, START + index)
        harness.run_until_idle()
        assert START + 3 < PhotoTable(harness.store.archive).find_oldest_time() <= START + 7
        assert harness.database.bytes_used <= 10**6
