"""Runs what a deployment file describes as a plain process, on loopback."""

import gc
import json
import re
import shlex
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import urllib3

from compile_cache.cli.commands.serve import serve
from tests.service.protocol_client import Client, ref
from tests.support.programs import find
from tests.support.servers import clean_environment
from tests.support.waiting import wait_until

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
ADMIN_TOKEN = "an-admin-token-for-tests"
INSTALLED = Path(sys.executable).parent


def output_of(program, *args, **variables):
    command = [find(program), *map(str, args)]
    environment = clean_environment(**variables)
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def instructions(name):
    """The arguments of each such instruction in the Dockerfile."""
    text = (DEPLOY / "Dockerfile").read_text().replace("\\\n", " ")
    return re.findall(rf"^{name} +(.*)", text, re.MULTILINE)


def image_variables():
    given = dict(pair.split("=", 1) for line in instructions("ENV") for pair in shlex.split(line))
    del given["PATH"]
    return given


def in_image(command):
    """The same command with this checkout in the image's place."""
    program, *args = command
    return [INSTALLED / program, *(arg.replace("/opt/compile-cache", str(DEPLOY)) for arg in args)]


def image_command(args=None):
    [entrypoint], [default] = instructions("ENTRYPOINT"), instructions("CMD")
    return in_image(json.loads(entrypoint) + (args or json.loads(default)))


def image_is_healthy(variables):
    [check] = instructions("HEALTHCHECK")
    return succeeds(in_image(json.loads(check.partition("CMD")[2])), variables)


def succeeds(command, variables):
    environment = clean_environment(**variables)
    return subprocess.run(command, env=environment, capture_output=True).returncode == 0


def answers(url, ca_file=None):
    try:
        pool = urllib3.PoolManager(ca_certs=ca_file, retries=False, timeout=30)
        return pool.request("GET", url).status == 200
    except urllib3.exceptions.HTTPError:
        return False


def on_loopback(variables, port):
    """Checks first that the server reads each of its variables, and would be reachable."""
    ours = {name for name in variables if name.startswith("COMPILE_CACHE_")}
    assert ours <= {option.envvar for option in serve.params}
    assert variables["COMPILE_CACHE_HOST"] == "0.0.0.0"
    return variables | {"COMPILE_CACHE_HOST": "127.0.0.1", "COMPILE_CACHE_PORT": str(port)}


@contextmanager
def running(command, variables, log, is_ready):
    with log.open("w") as output:
        process = subprocess.Popen(
            list(map(str, command)),
            env=clean_environment(**variables),
            cwd=log.parent,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
        )
    try:
        wait_until(lambda: process.poll() is not None or is_ready())
        assert process.poll() is None, log.read_text()[-4000:]
        yield process
    finally:
        # Workers end by themselves once their parent has.
        process.kill()
        process.wait()


def check_serves_and_stops(process, url, log, ca_file=None):
    assert Client(url, ca_file=ca_file).request("GET", "/v1/stats").status == 401
    client = Client(url, token=ADMIN_TOKEN, ca_file=ca_file)
    client.store("entry")
    assert client.lookup(ref("entry"))[1] == [b"entry"]
    del client
    gc.collect()  # closes idle connections, for which the server would wait
    process.terminate()
    assert process.wait(120) == 0
    assert ADMIN_TOKEN not in log.read_text()
    assert [json.loads(line) for line in log.read_text().splitlines()]
