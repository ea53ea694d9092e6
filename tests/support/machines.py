"""Machines for tests: each has its own home and cache folders, and runs jobs as real processes."""

import json
import os
import shutil
import socket
import subprocess
import sys
import textwrap
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from compile_cache.core.local import home_name
from compile_cache.settings import parse_url

ROOT = Path(__file__).parents[2]
JOB_PATH = f"{ROOT}{os.pathsep}{ROOT}/tests/support/startup"
GRAPH_KINDS = ("aot", "fx")
# For tests of the layers below frames, which a frame's hit would hide.
WITHOUT_FRAMES = {"COMPILE_CACHE_FRAMES": "0"}
# A port that is ours and does not listen, so that connections to it are refused.
_closed_port = socket.socket()
_closed_port.bind(("127.0.0.1", 0))
NO_SERVER = f"http://127.0.0.1:{_closed_port.getsockname()[1]}"


def as_the_same_server(folder, url):
    """Hands a machine's copies over to `url`.

    Tests take a server away, or put a proxy before it, by giving a job another address for it.
    """
    for home in list(Path(folder).glob("v1-*/*@*")):
        wanted = home.with_name(home_name(parse_url(url), home.name.rpartition("@")[0]))
        if not wanted.exists():
            home.rename(wanted)


@dataclass
class Run:
    status: int
    stdout: str
    stderr: str

    @property
    def report(self):
        assert self.status == 0, self.stderr
        return json.loads(self.stdout.splitlines()[-1])

    @property
    def correct(self):
        return self.report["correct"]

    @property
    def warnings(self):
        return [line for line in self.stderr.splitlines() if "compile-cache: warning" in line]

    def events(self, *kinds):
        return [event for event in self.report["events"] if not kinds or event["kind"] in kinds]

    def outcomes(self, *kinds):
        """Such as {"aot miss": 1, "fx local hit": 2}."""
        return dict(
            Counter(
                f"{event['kind']} {'local ' if event['local'] else ''}{event['outcome']}"
                for event in self.events(*kinds)
            )
        )

    @property
    def graphs(self):
        return self.outcomes(*GRAPH_KINDS)

    def reasons(self, kind):
        return [event["reason"] for event in self.events(kind) if event["reason"]]


def base_environment(temporary):
    ours = ("COMPILE_CACHE_", "TORCH", "TRITON", "XDG_", "RANK", "SLURM_")
    return {name: value for name, value in os.environ.items() if not name.startswith(ours)} | {
        "PYTHONPATH": str(ROOT),
        "TMPDIR": str(temporary),
        "OMP_WAIT_POLICY": "passive",
        "GLOO_SOCKET_IFNAME": "lo",
        "TORCH_WARM_POOL": "0",
    }


class Zygote:
    def __init__(self, environment, *flags):
        self.environment = environment
        self._flags = flags
        self._process = None

    def run(self, argv, environment, folder):
        if self._process is None:
            self._process = subprocess.Popen(
                [sys.executable, str(ROOT / "tests/support/zygote.py"), *self._flags],
                env=self.environment | {"COMPILE_CACHE_URL": NO_SERVER},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
        outputs = {name: str(folder / name) for name in ("stdout", "stderr")}
        request = {"argv": argv, "environment": environment, "folder": str(folder), **outputs}
        print(json.dumps(request), file=self._process.stdin, flush=True)
        status = int(self._process.stdout.readline())
        return Run(status, *(Path(path).read_text() for path in outputs.values()))

    def stop(self):
        if self._process:
            self._process.communicate()


class Machine:
    def __init__(self, folder, environment, zygote=None):
        """With a zygote, variables that PyTorch reads on import have no effect on a job."""
        self.folder = folder
        self.zygote = zygote
        (folder / "home").mkdir(parents=True, exist_ok=True)
        self.environment = environment | {
            "HOME": str(folder / "home"),
            "TORCHINDUCTOR_CACHE_DIR": str(folder / "inductor"),
            "TRITON_CACHE_DIR": str(folder / "triton"),
        }

    def script(self, program):
        """`program` is a file, or source that is saved on this machine."""
        if isinstance(program, Path):
            return str(program)
        path = self.folder / "job.py"
        imports = "import sys\nimport torch\nfrom tests.support.report import report\n"
        path.write_text(imports + textwrap.dedent(program))
        return str(path)

    def run(self, program, *args, **variables):
        argv = [self.script(program), *map(str, args)]
        if self.zygote:
            return self.zygote.run(argv, self._with(variables), self.folder)
        return self.python(*argv, **variables)

    def run_ranks(self, program, *args, ranks=2, **variables):
        """Runs a job under torchrun, and returns each rank's run."""
        logs = self.folder / "ranks"
        shutil.rmtree(logs, ignore_errors=True)
        launch = ["-m", "torch.distributed.run", f"--nproc-per-node={ranks}", "--rdzv-backend=c10d"]
        launch += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
        launch += [f"--log-dir={logs}", "--redirects=3", "--monitor-interval=0.1"]
        status = self.python(*launch, self.script(program), *map(str, args), **variables).status
        folders = [next(logs.glob(f"*/attempt_0/{rank}")) for rank in range(ranks)]
        return [
            Run(status, (it / "stdout.log").read_text(), (it / "stderr.log").read_text())
            for it in folders
        ]

    def python(self, *argv, **variables):
        done = subprocess.run(
            [sys.executable, *argv],
            env=self._with(variables),
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=600,
        )
        return Run(done.returncode, done.stdout, done.stderr)

    def _with(self, variables):
        """A variable given as None is unset."""
        merged = self.environment | variables
        if (url := str(merged.get("COMPILE_CACHE_URL"))).startswith("http://127.0.0.1:"):
            as_the_same_server(self.folder / "inductor/compile_cache", url)
        return {name: str(value) for name, value in merged.items() if value is not None}
