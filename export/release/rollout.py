"""Send releases to many sites in waves, and stop at the first failure."""

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from edge_runtime.protocol.release import Report
from edge_runtime.protocol.status import Status
from edge_runtime.updates.comparison import format_name_list
from export.release.delivery import Delivery
from export.release.signing import SignedStatement

WAVE_GROWTH_FACTOR = 4
_OFFLINE_AFTER_SECONDS = 900


@dataclass(frozen=True)
class RolloutResult:
    """The sites of a rollout, grouped by outcome."""

    activated: list[str]
    failed: dict[str, Report]
    unanswered: list[str]  # their releases wait at the broker
    skipped: list[str]


class Rollout:
    """One rollout. `signers` maps each site to a function that signs its release, called just before sending."""

    def __init__(
        self,
        delivery: Delivery,
        signers: Mapping[str, Callable[[], SignedStatement]],
        report_progress: Callable[[str], None],
    ) -> None:
        self._delivery, self._signers, self._report_progress = delivery, signers, report_progress
        self._sent: dict[str, SignedStatement] = {}
        self._reports: dict[str, Report] = {}
        self._wave: list[str] = []
        self._offline_sites = {site for site in signers if _is_offline(delivery.statuses.get(site))}

    def run_waves(self, first_wave: int, timeout: float, pause: float) -> RolloutResult:
        """Send the waves, starting with `first_wave` sites, then withdraw refused releases and return the result.

        `timeout` applies to each wave and `pause` between waves, both in seconds.
        """
        for wave in self._iter_waves(first_wave):
            if self._sent and not self._verify_wave(pause):
                break
            self._send_wave(wave)
            self._poll_until(lambda result: set(self._wave).isdisjoint(result.unanswered), timeout)
        for site, report in self._reports.items():
            if report.outcome == "refused":
                self._delivery.withdraw_statement(self._sent[site])
        return self._build_result()

    def _iter_waves(self, size: int) -> Iterator[list[str]]:
        """Yield waves of increasing size, with the sites in their original order but offline sites last."""
        sites = sorted(self._signers, key=self._offline_sites.__contains__)
        while sites:
            yield sites[:size]
            sites, size = sites[size:], size * WAVE_GROWTH_FACTOR

    def _send_wave(self, wave: list[str]) -> None:
        self._wave = wave
        if len(self._signers) > 1:
            self._report_progress(f"A wave of {len(wave)}: {format_name_list(wave)}")
        for site in wave:
            self._collect_reports()
            if self._build_result().failed:
                return
            self._sent[site] = signed = self._signers[site]()
            self._delivery.send_statement(signed)
            self._report_progress(f"{site}: sent, with the counter {signed.statement.counter}")

    def _verify_wave(self, pause: float) -> bool:
        """Wait `pause` seconds for failures, and return whether the rollout may continue.

        It may if no site failed and an online site of this wave activated. If the whole wave was offline from the
        start, any activated site suffices.
        """
        self._poll_until(lambda result: result.failed, pause)
        result, online_sites = self._build_result(), set(self._wave) - self._offline_sites
        return not result.failed and bool(
            online_sites.intersection(result.activated) if online_sites else result.activated
        )

    def _poll_until(self, condition: Callable[[RolloutResult], object], timeout_seconds: float) -> None:
        deadline = time.monotonic() + timeout_seconds
        while not condition(self._build_result()) and time.monotonic() < deadline:
            self._delivery.poll_messages(0.1)
            self._collect_reports()

    def _collect_reports(self) -> None:
        for site, signed in self._sent.items():
            if (report := self._delivery.get_report(signed)) and report != self._reports.get(site):
                self._reports[site] = report
                self._report_progress(f"{site}: {report.outcome if report.failed else report}")

    def _build_result(self) -> RolloutResult:
        activated = [site for site, report in self._reports.items() if report.outcome == "activated"]
        failed = {site: report for site, report in self._reports.items() if report.failed}
        unanswered = sorted(self._sent.keys() - {*activated, *failed})
        return RolloutResult(
            activated, failed, unanswered, [site for site in self._signers if site not in self._sent]
        )


def _is_offline(status: Status | None) -> bool:
    return not (
        status and status.running and time.time() - (status.time or 0) / 1000 < _OFFLINE_AFTER_SECONDS
    )
