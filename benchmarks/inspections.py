"""Times an inspection with photos on a gateway, at a usual size and at ten times that.

Run `python -m benchmarks.inspections`. The photos are simulated, and have 12 megapixels as a phone's do.
"""

import os
import sys
import time
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

from edge_runtime.clock import get_system_time
from edge_runtime.photos import reencode_photo
from edge_runtime.web.views import build_overview
from tests.support.broker import run_mosquitto
from tests.support.browser import PHONE, launch_chromium, open_page
from tests.support.gateway import GatewayProcess, run_edge_command
from tests.support.gateway_harness import GatewayHarness
from tests.support.surveillance import SITE, simulate_photo

ITEM_COUNT, PHOTO_COUNT = 30, 3  # the usual size; each photo belongs to a finding


def _get_cpu_seconds() -> float:
    return sum(os.times()[:4])


def build_site_text(scale: int) -> tuple[str, list[str]]:
    """Return a site file with `scale` times the usual number of inspection items, and their names."""
    names = [f"item{number}" for number in range(ITEM_COUNT * scale)]
    return SITE + "".join(f'[inspection_items.{name}]\ninterval = "7d"\n' for name in names), names


def measure_inspection(scale: int, photo: bytes) -> None:
    """Print the CPU time of each step of an inspection that has `scale` times the usual size."""
    site, names = build_site_text(scale)
    found_names, now = names[: PHOTO_COUNT * scale], get_system_time()
    results = [{"item": name, "level": "watch" if name in found_names else "normal"} for name in names]
    with TemporaryDirectory() as directory, GatewayHarness(Path(directory), site) as harness:
        initial_bytes, times = harness.database.bytes_used, [_get_cpu_seconds()]
        harness.execute_request("inspect", by="Ada", note="seen", results=results, time=now)
        times.append(_get_cpu_seconds())
        contents = [reencode_photo(photo) for _ in found_names]
        times.append(_get_cpu_seconds())
        for name, content in zip(found_names, contents, strict=True):
            harness.execute_request("photo", by="Ada", item=name, time=now, content=content)
        times.append(_get_cpu_seconds())
        list(build_overview(harness.site, harness.store.archive, now)["alerts"])
        times.append(_get_cpu_seconds())
        steps = zip(("results", "re-encoding", "storing photos", "overview"), times, times[1:], strict=False)
        print(
            f"{len(names)} items, {len(found_names)} photos:",
            *(f"{step} {end - start:.2f} s," for step, start, end in steps),
            f"{(harness.database.bytes_used - initial_bytes) / 1e6:.1f} MB stored",
        )


def measure_interfaces(scale: int, photo: bytes) -> None:
    """Print the wall-clock times of a running gateway's page, for a whole inspection, and of its command line."""
    site, names = build_site_text(scale)
    with TemporaryDirectory() as directory, run_mosquitto() as broker, launch_chromium() as browser:
        (site_file := Path(directory, "site.toml")).write_text(f"{site}[page]\nport = 0\n")
        (photo_file := Path(directory, "photo.jpg")).write_bytes(photo)
        with (
            GatewayProcess(site_file, Path(directory, "state"), "--broker", broker.url).start() as gateway,
            open_page(browser, gateway.wait_for_status(lambda status: status.page).page, PHONE) as page,
        ):
            times, rows = [time.perf_counter()], page.locator(".inspection ol > li")
            page.get_by_role("link", name="Inspect").tap()
            rows.nth(len(names)).wait_for()
            times.append(time.perf_counter())
            for row in map(rows.nth, range(photo_count := PHOTO_COUNT * scale)):
                row.get_by_role("button", name="watch").tap()
                row.locator("textarea").fill("seen")
                row.locator("[type=file]").set_input_files(photo_file)
                row.locator("canvas").wait_for()
            page.get_by_label("Your name").fill("Ada")
            times.append(time.perf_counter())
            page.get_by_role("button", name="Save").tap()
            page.locator(".alert img").nth(photo_count - 1).wait_for(state="attached", timeout=300_000)
            times.append(time.perf_counter())
            options = "--state", gateway.state, "--by", "Ada", "--note", "seen", "--photo", photo_file
            run_edge_command("inspect", names[-1], "watch", *options).check_returncode()
            times.append(time.perf_counter())
    labels = "opening the form", "adding the photos", "saving until all are shown", "`inspect` with one photo"
    print(
        " ",
        ", ".join(
            f"{label} {end - start:.2f} s"
            for label, (start, end) in zip(labels, pairwise(times), strict=True)
        ),
    )


if __name__ == "__main__":
    simulated_photo = simulate_photo(4000, 3000)
    for size_factor in map(int, sys.argv[1:] or ["1", "10"]):
        measure_inspection(size_factor, simulated_photo)
        measure_interfaces(size_factor, simulated_photo)
