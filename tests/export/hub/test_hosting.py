from unittest import mock

from export.hub import hosting
from tests.support.hub import PLAIN_SITE


def test_a_site_that_cannot_start_does_not_stop_the_others(tmp_path, caplog):
    sites = {"a": '[page]\nlogins_file = "x\\u0000"\n', "b": "", "c": ""}
    for name, tables in sites.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "site.toml").write_text(PLAIN_SITE.replace("alto", name) + tables)
    host = hosting.GatewayHost(tmp_path, None)
    services = [RuntimeError("unexpected"), service := mock.Mock(run_loop=mock.Mock(side_effect=host.stop))]
    with mock.patch.multiple(
        hosting, create_gateway_service=mock.Mock(side_effect=services), _POLL_SECONDS=0.01
    ):
        host.run()
    assert service.run_loop.called
    assert (
        "page.logins_file: 'x\\x00' is no path" in caplog.text and "b does not run: unexpected" in caplog.text
    )
