"""What can be checked of the Compose stack and its image without a container engine."""

import json
import os
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.deploy import processes
from tests.deploy.processes import ADMIN_TOKEN, ROOT, answers, instructions, running, succeeds
from tests.support.programs import find
from tests.support.servers import clean_environment, free_ports

SECRETS = {
    "COMPILE_CACHE_ADMIN_TOKEN": ADMIN_TOKEN,
    "REDIS_PASSWORD": "a-redis-password",
    "S3_SECRET_KEY": "an-s3-secret",
}


def configure(secrets):
    command = [find("docker-compose"), "--file", ROOT / "docker-compose.yml"]
    command += ["--env-file", os.devnull, "config", "--format", "json"]
    environment = {k: v for k, v in clean_environment().items() if k not in SECRETS} | secrets
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)


@pytest.fixture(scope="module")
def stack():
    done = configure(SECRETS)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("secret", SECRETS)
def test_no_secret_has_a_default(secret):
    done = configure(SECRETS | {secret: ""})
    assert done.returncode != 0
    assert secret in done.stderr


def test_only_the_service_is_published_and_storage_is_private_and_kept(stack):
    services = stack["services"]
    ports = [(name, p["host_ip"]) for name, each in services.items() for p in each.get("ports", [])]
    assert ports == [("service", "127.0.0.1")]
    assert stack["networks"]["storage"]["internal"]
    for name in ("redis", "seaweedfs"):
        assert list(services[name]["networks"]) == ["storage"]
        assert [(v["source"], v["target"]) for v in services[name]["volumes"]] == [(name, "/data")]


def test_the_images_are_the_versions_that_tests_run(stack):
    script = (ROOT / "scripts/get-server").read_text()
    for name, package in (("redis", "redis-server"), ("seaweedfs", "seaweedfs")):
        version = stack["services"][name]["image"].partition(":")[2]
        assert f"package={package} version={version} " in script


def test_the_image_is_not_root_and_is_given_every_file_that_it_copies():
    assert instructions("USER") == ["10001:10001"]
    ignore = (ROOT / "deploy/Dockerfile.dockerignore").read_text().split()
    copied = {name for line in instructions("COPY") if line[0] != "-" for name in line.split()[:-1]}
    assert copied == {line[1:] for line in ignore if line[0] == "!"}
    assert [line for line in ignore if line[0] != "!"] == ["*", "**/__pycache__"]
    assert all((ROOT / name).exists() for name in copied)


def test_the_stack_runs_as_plain_processes(stack, tmp_path):
    services = stack["services"]
    redis_binary, weed_binary = find("redis-server"), find("weed")
    port, redis_port, s3_port, *others = free_ports(10)

    def local(text):
        text = text.replace("redis:6379", f"127.0.0.1:{redis_port}")
        for host in ("seaweedfs", "127.0.0.1"):
            text = text.replace(f"{host}:8333", f"127.0.0.1:{s3_port}")
        return text

    def variables(name):
        return {key: local(value) for key, value in services[name]["environment"].items()}

    redis = [redis_binary, *services["redis"]["command"][1:], "--bind", "127.0.0.1"]
    redis += ["--port", redis_port]
    redis_cli = Path(redis_binary).resolve().with_name("redis-cli")
    ping = services["redis"]["healthcheck"]["test"][1]
    ping = ["sh", "-c", ping.replace("redis-cli", f"'{redis_cli}' -p {redis_port}")]

    weed = [arg.replace("0.0.0.0", "127.0.0.1") for arg in services["seaweedfs"]["command"]]
    weed = [weed_binary, *weed, f"-dir={tmp_path}", "-volume.minFreeSpace=0"]
    # The first two are what the image's entry point adds.
    weed += ["-volume.max=0", "-master.volumeSizeLimitMB=256", f"-s3.port={s3_port}"]
    names = ["s3.port.grpc"]
    names += [
        f"{part}.port{end}" for part in ("master", "volume", "filer") for end in ("", ".grpc")
    ]
    weed += [f"-{name}={number}" for name, number in zip(names, others, strict=True)]
    weed_health = local(services["seaweedfs"]["healthcheck"]["test"][-1])

    with ExitStack() as started:

        def start(name, command, environment, is_ready):
            log = tmp_path / f"{name}.log"
            return started.enter_context(running(command, environment, log, is_ready))

        start("redis", redis, {}, lambda: succeeds(ping, variables("redis")))
        home = {"HOME": str(tmp_path)}
        start("seaweedfs", weed, variables("seaweedfs") | home, lambda: answers(weed_health))
        # Twice, as on every `up` after the first.
        for _ in range(2):
            prepare = processes.in_image(services["bucket"]["entrypoint"])
            processes.output_of(*prepare, **variables("bucket"))
        given = processes.image_variables() | variables("service") | {"TMPDIR": str(tmp_path)}
        assert services["service"]["ports"][0]["target"] == int(given["COMPILE_CACHE_PORT"])
        given = processes.on_loopback(given, port)
        command = processes.image_command()
        url = f"http://127.0.0.1:{port}"
        assert not processes.image_is_healthy(given)
        service = start("service", command, given, lambda: answers(f"{url}/readyz"))
        assert processes.image_is_healthy(given)
        processes.check_serves_and_stops(service, url, tmp_path / "service.log")
