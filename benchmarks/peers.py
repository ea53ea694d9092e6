"""The ways to start a job, and the seeding that each needs."""

import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from enum import Enum
from functools import partial
from pathlib import Path

from benchmarks.compiler import CountingCompiler
from benchmarks.machine import Machine, fresh_machine
from benchmarks.measure import Run, measure
from benchmarks.proxy import LOOPBACK, Traffic, counting_proxy
from benchmarks.servers import cachectl, embedded_server, redis_server
from benchmarks.workloads import Workload
from tests.support.servers import AWS_ENVIRONMENT, S3, seaweedfs

_URL = "COMPILE_CACHE_URL"
DISTANT_SECONDS = 0.05
BUCKET_SECONDS = 0.03


class Peer(str, Enum):
    """In running order: seeds come first, and the closest rivals run back to back."""

    NO_CACHE = "no-cache"
    COLD = "cold"
    EAGER = "eager"
    FRESH = "fresh"
    FOLDER = "folder"
    ARCHIVE = "archive"
    BUCKET = "bucket"
    DISTANT = "distant"
    WARM = "warm"
    WARM_DISK = "warm-disk"
    REDIS = "redis"
    MEGA_CACHE = "mega-cache"
    VERIFY = "verify"  # last, as a mismatch would quarantine what the others need


class Contest:
    """Runs one workload as any peer. A measured run seeds later ones wherever it can."""

    def __init__(self, workload: Workload, log: Callable[[str], None]) -> None:
        self._workload = workload
        self._log = log
        self._resources = ExitStack()
        folder = Path(self._resources.enter_context(tempfile.TemporaryDirectory(prefix="bench-")))
        self._compiler = CountingCompiler(folder, on_gpu=workload.on_gpu)
        self._artifacts = folder / "mega-cache.bin"
        self._archive = folder / "model.cache"
        self._s3: S3 | None = None
        self._seeded: set[str] = set()
        # Each round replaces these two, and closing a stack deletes what the last round left.
        self._stock_lifetime = self._resources.enter_context(ExitStack())
        self._server_lifetime = self._resources.enter_context(ExitStack())
        self._stock_machine: Machine | None = None
        self._server_port: int | None = None
        self._redis_port: int | None = None
        self.stock_losses: list[float] | None = None

    def close(self) -> None:
        self._resources.close()

    def run(self, peer: Peer) -> Run:
        return {
            Peer.NO_CACHE: self._no_cache,
            Peer.COLD: self._cold,
            Peer.EAGER: self._eager,
            Peer.FRESH: self._fresh,
            Peer.FOLDER: lambda: self._direct(str(self._archive.with_name("store"))),
            Peer.ARCHIVE: lambda: self._direct(str(self._archive)),
            Peer.BUCKET: self._bucket,
            Peer.DISTANT: lambda: self._fresh(round_trip_seconds=DISTANT_SECONDS),
            Peer.WARM: self._warm,
            Peer.WARM_DISK: self._warm_disk,
            Peer.REDIS: self._redis,
            Peer.MEGA_CACHE: self._mega_cache,
            Peer.VERIFY: lambda: self._fresh(mode="verify"),
        }[peer]()

    def _eager(self) -> Run:
        with fresh_machine() as machine:
            return measure(self._workload, machine, self._compiler, eager=True)

    def _no_cache(self) -> Run:
        self._stock_lifetime.close()
        self._stock_machine = self._stock_lifetime.enter_context(fresh_machine())
        # Saving only joins bytes that PyTorch has kept anyway, so it costs this run nothing.
        save = ["--save-artifacts", str(self._artifacts)] * self._workload.has_remote_rivals
        run = measure(self._workload, self._stock_machine, self._compiler, observer_options=save)
        self.stock_losses = self.stock_losses or run.losses
        return run

    def _warm_disk(self) -> Run:
        return measure(self._workload, self._warm_machine(), self._compiler)

    def _mega_cache(self) -> Run:
        self._warm_machine()  # its first run saves the artifacts
        load = ["--load-artifacts", str(self._artifacts)]
        with fresh_machine() as machine:
            run = measure(self._workload, machine, self._compiler, observer_options=load)
        run.traffic = Traffic(bytes_down=self._artifacts.stat().st_size, round_trips=1)
        return run

    def _redis(self) -> Run:
        if self._redis_port is None:
            self._redis_port = self._resources.enter_context(redis_server())
            # Redis holds no C++ binaries, so the seeding machine may keep those. It does hold
            # autotuning results, and gets none that PyTorch finds on disk.
            on_gpu = self._workload.on_gpu
            with fresh_machine() if on_gpu else _without_graphs(self._warm_machine()) as machine:
                self._log("seeding Redis")
                measure(self._workload, machine, self._compiler, _redis_variables(self._redis_port))
        return self._through_proxy(self._redis_port, _redis_variables)

    def _cold(self) -> Run:
        self._server_lifetime.close()
        self._server_port = self._server_lifetime.enter_context(embedded_server())
        return self._through_proxy(self._server_port, _client_variables)

    def _fresh(self, mode: str = "read-write", round_trip_seconds: float = 0.0) -> Run:
        if self._server_port is None:
            self._log("seeding the server with a cold run")
            self._cold()
        assert self._server_port is not None
        variables = partial(_client_variables, mode=mode)
        return self._through_proxy(self._server_port, variables, round_trip_seconds)

    def _warm(self) -> Run:
        if self._server_port is None:
            self._cold()
        assert self._server_port is not None
        with fresh_machine() as machine:
            for _ in range(2):
                run = measure(
                    self._workload, machine, self._compiler, _client_variables(self._server_port)
                )
        return run

    def _direct(self, url: str, variables: Mapping[str, str] = {}) -> Run:
        self._seed(url, variables)
        with fresh_machine() as machine:
            return measure(self._workload, machine, self._compiler, {**variables, _URL: url})

    def _bucket(self) -> Run:
        self._s3 = self._s3 or self._resources.enter_context(seaweedfs(self._archive.parent))
        url, port = f"s3://{self._s3.bucket}/cache", int(self._s3.endpoint_url.rpartition(":")[2])

        def variables(port: int) -> dict[str, str]:
            return AWS_ENVIRONMENT | {_URL: url, "AWS_ENDPOINT_URL": f"http://{LOOPBACK}:{port}"}

        self._seed(url, variables(port))
        return self._through_proxy(port, variables, BUCKET_SECONDS)

    def _seed(self, url: str, variables: Mapping[str, str]) -> None:
        """Copies the server's entries, which spares a cold run for each place."""
        if not self._archive.exists():
            if self._server_port is None:
                self._cold()
            cachectl("export", self._archive, "--url", f"http://{LOOPBACK}:{self._server_port}")
        if url not in (*self._seeded, str(self._archive)):
            self._seeded.add(url)
            cachectl("import", self._archive, "--url", url, **variables)
            self._direct(url, variables)  # which leaves the list to prefetch, as a cold run does

    def _warm_machine(self) -> Machine:
        if self._stock_machine is None:
            self._log("seeding with a run of stock PyTorch")
            self._no_cache()
        assert self._stock_machine is not None
        return self._stock_machine

    def _through_proxy(
        self,
        server_port: int,
        variables: Callable[[int], dict[str, str]],
        round_trip_seconds: float = 0.0,
    ) -> Run:
        with counting_proxy(server_port, round_trip_seconds) as proxy, fresh_machine() as machine:
            run = measure(self._workload, machine, self._compiler, variables(proxy.port))
        run.traffic = proxy.traffic
        return run


def _client_variables(port: int, mode: str = "read-write") -> dict[str, str]:
    return {_URL: f"http://{LOOPBACK}:{port}", "COMPILE_CACHE_MODE": mode}


def _redis_variables(port: int) -> dict[str, str]:
    # The bundled autotune cache stays off: with no GPU it fails an assertion in Inductor.
    return {
        "TORCHINDUCTOR_REDIS_URL": f"redis://{LOOPBACK}:{port}",
        "TORCHINDUCTOR_FX_GRAPH_REMOTE_CACHE": "1",
        "TORCHINDUCTOR_AUTOGRAD_REMOTE_CACHE": "1",
        "TORCHINDUCTOR_AUTOTUNE_REMOTE_CACHE": "1",
        "TORCH_DYNAMO_AUTOMATIC_DYNAMIC_REMOTE_PGO": "1",
    }


@contextmanager
def _without_graphs(machine: Machine) -> Iterator[Machine]:
    """Hides a machine's cached graphs for a while: PyTorch uploads none that it finds on disk."""
    folders = [machine.inductor_cache / name for name in ("aotautograd", "fxgraph")]
    hidden = {path: path.rename(machine.root / path.name) for path in folders if path.exists()}
    try:
        yield machine
    finally:
        for path, hiding_place in hidden.items():
            shutil.rmtree(path, ignore_errors=True)
            hiding_place.rename(path)
