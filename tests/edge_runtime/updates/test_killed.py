"""Real processes, killed with SIGKILL."""

import itertools
import multiprocessing
import shutil
import signal

from edge_runtime.times import DAY
from edge_runtime.updates.model_repository import MAX_CRASH_COUNT
from tests.support import updating
from tests.support.releases import clone_model, flatten_readings
from tests.support.updating import UpdateHarness


def was_killed(target, *arguments):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([updating.__name__, "onnxruntime", "export.release.signing"])
    process = context.Process(target=target, args=arguments)
    process.start()
    process.join()
    assert process.exitcode in (0, -signal.SIGKILL)
    return bool(process.exitcode)


def test_gateway_restarts_with_a_working_model_after_a_kill_at_any_step(
    dam, key, populated_state_directory, today, tmp_path
):
    new_model, site = clone_model(dam.model), dam.site_file.read_text()
    signed = key.sign_release(dam.site.name, new_model.content, part_size=len(new_model.content) // 3 + 1)
    later_readings, running_hashes, results = (
        flatten_readings(dam.readings, today + 1, today + 6 * DAY),
        [],
        set(),
    )
    for step in itertools.count():
        state = shutil.copytree(populated_state_directory, tmp_path / str(step))
        killed = was_killed(updating.crash_at_step, step, state, site, key.public_key, signed, later_readings)
        with UpdateHarness(state, site, key.public_key) as gateway:
            assert not gateway.gateway.get_problems()
            running_hashes.append(gateway.running_sha256)
            assert (
                gateway.install_release(signed).outcome == "activated"
                and gateway.running_sha256 == new_model.sha256
            )
            gateway.feed_readings(later_readings)
            assert [entry.event for entry in gateway.read_log()].count("release activated") == 1
            results.add(tuple(score[:6] for score in gateway.store.archive.iter_scores()))
        if not killed:
            break
    assert [sha256 for sha256, _ in itertools.groupby(running_hashes)] == [dam.model.sha256, new_model.sha256]
    assert step >= 20 and len(results) == 1


def test_model_that_crashes_the_process_is_rolled_back(dam, gateway, key, today):
    gateway.install_release(key.sign_release(dam.site.name, clone_model(dam.model).content))
    later_readings = flatten_readings(dam.readings, today + 1, today + 6 * DAY)
    for _ in range(MAX_CRASH_COUNT):
        assert was_killed(
            updating.crash_during_inference,
            gateway.state,
            dam.site_file.read_text(),
            key.public_key,
            later_readings,
        )
    gateway.restart_gateway()
    assert gateway.running_sha256 == dam.model.sha256
    assert "has died 5 times" in gateway.update_state.release.reason
