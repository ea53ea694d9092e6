"""The unit: verified by systemd, and its command run as a plain process."""

import re
import shlex

from compile_cache_service.server import CLOSE_SECONDS, DRAIN_SECONDS
from tests.deploy import processes
from tests.deploy.processes import ADMIN_TOKEN, DEPLOY, INSTALLED, answers, output_of, running
from tests.support.servers import free_ports

UNIT = (DEPLOY / "systemd/compile-cache.service").read_text()
UNIT = UNIT.replace("/opt/compile-cache/bin", str(INSTALLED))


def values(name):
    return re.findall(rf"^{name}=(.*)", UNIT, re.MULTILINE)


def test_systemd_finds_nothing_wrong(tmp_path):
    (file := tmp_path / "compile-cache.service").write_text(UNIT)
    said = output_of("systemd-analyze", "verify", file)
    # An unknown key is only a warning. Other lines are about this machine's own units.
    assert file.name not in said


def test_the_command_runs_as_a_plain_process(tmp_path):
    assert int(*values("TimeoutStopSec")) > DRAIN_SECONDS + CLOSE_SECONDS
    [credential] = values("LoadCredential")
    (tmp_path / credential.partition(":")[0]).write_text(ADMIN_TOKEN + "\n")
    command = shlex.split(values("ExecStart")[0].replace("${CREDENTIALS_DIRECTORY}", str(tmp_path)))
    given = dict(line.replace("%S", str(tmp_path)).split("=", 1) for line in values("Environment"))
    [port] = free_ports(1)
    given = processes.on_loopback(given, port) | {"TMPDIR": str(tmp_path)}
    url, log = f"http://127.0.0.1:{port}", tmp_path / "log"
    with running(command, given, log, lambda: answers(f"{url}/readyz")) as process:
        processes.check_serves_and_stops(process, url, log)
    assert any((tmp_path / values("StateDirectory")[0]).iterdir())
