"""Real servers for tests, each a subprocess on 127.0.0.1."""

import base64
import hmac
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
import uuid
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from email.utils import formatdate
from pathlib import Path

import pytest
import urllib3

CACHECTL = [sys.executable, "-c", "from compile_cache.cli.main import main; main()"]
START_SECONDS = 90
# `make test-valkey` names another.
REDIS_SERVER = os.environ.get("TEST_REDIS_SERVER", "redis-server")
_ONE_VOLUME = {"WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}

# Nothing of the developer's own AWS set-up is read, and no metadata service is asked.
AWS_ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": "test-access-key",
    "AWS_SECRET_ACCESS_KEY": "test-secret-key",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "NO_PROXY": "127.0.0.1",
    "no_proxy": "127.0.0.1",
}


def clean_environment(**extra):
    ours = ("COMPILE_CACHE_", "AWS_")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    return {**inherited, **AWS_ENVIRONMENT, **extra}


def cachectl(*args, input="", **variables):
    return subprocess.run(
        [*CACHECTL, *map(str, args)],
        input=input,
        env=clean_environment(**variables),
        capture_output=True,
        text=True,
        timeout=120,
    )


class Server:
    """`cachectl serve`, with its data in `folder/data` and its output in `folder/server.log`."""

    def __init__(self, folder: Path, *extra_args, **variables):
        self.folder = folder
        self.data_dir = folder / "data"
        self.log = folder / "server.log"
        self.port = 0
        self.process = None
        self.extra_args = extra_args
        self._variables = variables

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def start(self, is_ready=lambda answer: b'"has_index":false' not in answer.data):
        self.folder.mkdir(parents=True, exist_ok=True)
        args = ["--host", "127.0.0.1", "--port", self.port, "--data-dir", self.data_dir]
        command = [*CACHECTL, "serve", *args, *self.extra_args]
        self.process = _spawn(command, self.log, clean_environment(**self._variables))
        try:
            address = r"Listening on http://127\.0\.0\.1:(\d+) "
            found = _wait_for(self.process, self.log, lambda: re.search(address, self.output()))
            self.port = int(found[1])
            _wait_for(self.process, self.log, lambda: _answers(f"{self.url}/readyz", is_ready))
        except BaseException:
            self.stop()
            raise
        return self

    def stop(self):
        if self.process is not None:
            _end(self.process)
            self.process = None

    def output(self):
        return self.log.read_text()

    def cachectl(self, *args, input="") -> subprocess.CompletedProcess:
        return cachectl(*args, input=input, COMPILE_CACHE_URL=self.url)

    def stats(self) -> dict:
        """What `cachectl stats --json` prints, without starting a process for it."""
        response = urllib3.request("GET", f"{self.url}/v1/stats", retries=False, timeout=60)
        assert response.status == 200, response.data
        return json.loads(response.data)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()


@contextmanager
def redis_server(folder: Path, *extra_args, tls=False, port=None):
    """Yields the server's URL. With `tls`, `extra_args` must name its certificate."""
    binary = _find(REDIS_SERVER)
    folder.mkdir(parents=True, exist_ok=True)
    port = port or free_ports(1)[0]
    ports = ["--port", 0, "--tls-port", port] if tls else ["--port", port]
    command = [binary, "--bind", "127.0.0.1", *ports, "--dir", folder, "--save", "", *extra_args]
    log = folder / "redis.log"
    process = _spawn(command, log, clean_environment())
    try:
        _wait_for(process, log, lambda: "ready to accept connections" in log.read_text().lower())
        yield f"{'rediss' if tls else 'redis'}://127.0.0.1:{port}"
    finally:
        _end(process)


@contextmanager
def redis_sentinel(folder: Path, primary_port, password):
    """Yields the URL of a Sentinel that calls its primary "cache", and fails over only if told."""
    folder.mkdir(parents=True, exist_ok=True)
    [port] = free_ports(1)
    settings, log = folder / "sentinel.conf", folder / "sentinel.log"
    settings.write_text(
        f"bind 127.0.0.1\nport {port}\nsentinel monitor cache 127.0.0.1 {primary_port} 1\n"
        f"sentinel auth-pass cache {password}\nsentinel down-after-milliseconds cache 600000\n"
    )
    process = _spawn(
        [_find(REDIS_SERVER), settings, "--sentinel"], log, clean_environment(), folder
    )
    try:
        _wait_for(process, log, lambda: "+slave" in log.read_text())
        yield f"redis://127.0.0.1:{port}"
    finally:
        _end(process)


@dataclass
class S3:
    endpoint_url: str
    bucket: str

    def client(self):
        import boto3
        from botocore.config import Config

        return boto3.client(
            "s3",
            endpoint_url=self.endpoint_url,
            aws_access_key_id=AWS_ENVIRONMENT["AWS_ACCESS_KEY_ID"],
            aws_secret_access_key=AWS_ENVIRONMENT["AWS_SECRET_ACCESS_KEY"],
            region_name=AWS_ENVIRONMENT["AWS_DEFAULT_REGION"],
            config=Config(
                request_checksum_calculation="when_required",
                retries={"total_max_attempts": 1},
                proxies={},
            ),
        )

    def serve_args(self, redis_url, prefix=None):
        """Arguments for `Server`. Without a prefix, it gets an empty cache of its own."""
        return [
            *("--redis-url", redis_url),
            *("--s3-endpoint-url", self.endpoint_url),
            *("--s3-bucket", self.bucket),
            *("--s3-prefix", prefix or uuid.uuid4().hex),
        ]


@contextmanager
def seaweedfs(folder: Path):
    """Yields an `S3` whose bucket exists."""
    binary = _find("weed")
    (folder / "data").mkdir(parents=True, exist_ok=True)
    ports = iter(free_ports(8))
    command = [binary, "server", "-s3", f"-dir={folder / 'data'}", "-master.telemetry=false"]
    command += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.ip.bind=127.0.0.1"]
    command += ["-master.volumeSizeLimitMB=256", "-volume.max=32", "-volume.minFreeSpace=0"]
    command += ["-s3.port.iceberg=0"]
    for part in ("master", "volume", "filer", "s3"):
        port = next(ports)
        command += [f"-{part}.port={port}", f"-{part}.port.grpc={next(ports)}"]
    s3 = S3(f"http://127.0.0.1:{port}", "compile-cache")
    log = folder / "seaweedfs.log"
    process = _spawn(command, log, clean_environment(HOME=str(folder), **_ONE_VOLUME), cwd=folder)
    try:
        with pytest.MonkeyPatch.context() as patch:
            use_test_credentials(patch)
            client = s3.client()
        _wait_for(process, log, lambda: _takes_writes(client, s3.bucket))
        yield s3
    finally:
        # Its orderly shutdown takes many seconds, and its data is of no further use.
        process.kill()
        process.wait()


@contextmanager
def azurite(folder: Path):
    """Yields the variables for an Azure account that has the container "compile-cache"."""
    [port] = free_ports(1)
    key, log = base64.b64encode(b"test-secret-key"), folder / "azurite.log"
    command = [_find("azurite-blob"), "--blobHost", "127.0.0.1", "--blobPort", port, "--silent"]
    command += ["--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck"]
    process = _spawn(
        command, log, clean_environment(AZURITE_ACCOUNTS=f"test:{key.decode()}"), folder
    )
    try:
        _wait_for(process, log, lambda: "listens" in log.read_text())
        url = f"http://127.0.0.1:{port}/test"
        headers = {"x-ms-date": formatdate(usegmt=True), "x-ms-version": "2021-08-06"}
        signed = ["PUT", *[""] * 11, *(f"{name}:{value}" for name, value in headers.items())]
        signed += ["/test/test/compile-cache", "restype:container"]
        signature = hmac.digest(base64.b64decode(key), "\n".join(signed).encode(), "sha256")
        headers["Authorization"] = f"SharedKey test:{base64.b64encode(signature).decode()}"
        made = urllib3.request("PUT", f"{url}/compile-cache?restype=container", headers=headers)
        assert made.status == 201, made.data
        yield {
            "AZURE_STORAGE_ACCOUNT_NAME": "test",
            "AZURE_STORAGE_ACCOUNT_KEY": key.decode(),
            "AZURE_STORAGE_ENDPOINT": url,
            "AZURE_ALLOW_HTTP": "true",
            "NO_PROXY": "127.0.0.1",
        }
    finally:
        process.kill()
        process.wait()


_SHARED_S3 = pytest.StashKey[S3]()


def shared_seaweedfs(config: pytest.Config, tmp_path_factory):
    """One SeaweedFS for every folder of tests, because it is slow to start."""
    if _SHARED_S3 not in config.stash:
        stack = ExitStack()
        config.add_cleanup(stack.close)
        config.stash[_SHARED_S3] = stack.enter_context(seaweedfs(tmp_path_factory.mktemp("s3")))
    return config.stash[_SHARED_S3]


def use_test_credentials(monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in AWS_ENVIRONMENT.items():
        monkeypatch.setenv(name, value)


def free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket()) for _ in range(count)]
        for each in sockets:
            each.bind(("127.0.0.1", 0))
        return [each.getsockname()[1] for each in sockets]


def _find(program):
    path = shutil.which(program)
    if path is None:
        report = pytest.fail if os.environ.get("CI") else pytest.skip
        report(f"{program} is not on PATH, so the tests that need it cannot run; see `make test`")
    return path


def _spawn(command, log, environment, cwd=None):
    with log.open("w") as output:
        return subprocess.Popen(
            list(map(str, command)),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            env=environment,
            cwd=cwd,
        )


def _end(process):
    process.terminate()
    try:
        process.wait(30)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


def _wait_for(process, log, condition):
    deadline = time.monotonic() + START_SECONDS
    while not (result := condition()):
        if process.poll() is not None or time.monotonic() > deadline:
            raise RuntimeError(f"the server did not start:\n{log.read_text()[-4000:]}")
        time.sleep(0.03)
    return result


def _answers(url, is_ready):
    try:
        answer = urllib3.request("GET", url, retries=False, timeout=10)
        return answer.status == 200 and is_ready(answer)
    except urllib3.exceptions.HTTPError:
        return False


def _takes_writes(client, bucket):
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        if not client.list_buckets().get("Buckets"):
            client.create_bucket(Bucket=bucket)
        # SeaweedFS 4.18 takes one write and then holds the next until 15 s after its start.
        for _ in range(2):
            client.put_object(Bucket=bucket, Key="started", Body=b"yes")
    except (BotoCoreError, ClientError):
        time.sleep(0.2)
        return False
    return True
