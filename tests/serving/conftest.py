"""Real vLLM replicas. They take minutes and gigabytes, so only `make test-vllm` runs them."""

import itertools
import json
import os
import subprocess
from collections import Counter

import pytest

from benchmarks.vllm import REPLICA, VARIABLES
from tests.support.machines import Machine, base_environment

if not os.environ.get("TEST_VLLM"):
    collect_ignore = ["test_on_a_cpu.py", "test_piecewise.py"]


class Replica:
    """Runs once, as a job of its own name on a fresh machine."""

    def __init__(self, python, server, folder, variables):
        self.python, self.server, self.folder = python, server, folder
        self.job = f"{folder.parent.name}-{folder.name}"
        cache = {"COMPILE_CACHE_URL": server.url, "COMPILE_CACHE_JOB": self.job}
        machine = Machine(folder, base_environment(folder.parent) | VARIABLES | cache)
        # vLLM's sockets are in TMPDIR, and their paths must be short.
        merged = machine.environment | {"TMPDIR": None, "PYTHONPATH": None} | variables
        self.environment = {name: str(it) for name, it in merged.items() if it is not None}

    def start(self, *arguments):
        with (self.folder / "log").open("w") as log:
            command = [self.python, *map(str, arguments)]
            return subprocess.Popen(command, env=self.environment, stdout=log, stderr=log)

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def run(self, model, **options):
        with self.start(REPLICA, model, json.dumps(options)) as process:
            try:
                status = process.wait(240)
            finally:
                process.kill()
        assert status == 0, self.log[-4000:]
        start = self.log.rindex('{"seconds"')
        self.report = json.JSONDecoder().raw_decode(self.log, start)[0]
        self.answer = self.report["tokens"], self.report["logprobs"]
        return self

    def outcomes(self, *kinds):
        """Counts what the server heard from all of the replica's processes."""
        counts = Counter()
        for run in self._runs():
            for step in run["steps"]:
                if not kinds or step["kind"] in kinds:
                    counts[f"{step['kind']} {step['outcome']}"] += step["events"]
        return dict(counts)

    def assert_compiled_nothing(self, ranks=1):
        steps = (step for run in self._runs() for step in run["steps"] if step["kind"] == "frame")
        models = [step for step in steps if step["function"].endswith("Model.forward")]
        assert sum(step["events"] for step in models) == ranks
        assert all(name.endswith(" hit") for name in self.outcomes()), self.explanation()

    def explanation(self):
        return self.server.cachectl("explain", "--job", self.job).stdout

    def _runs(self):
        return [self._shown("--run", str(run)) for run in self._shown()["runs"]]

    def _shown(self, *flags):
        shown = self.server.cachectl("jobs", self.job, "--json", "--kernels", *flags)
        assert shown.returncode == 0, shown.stderr
        return json.loads(shown.stdout)


@pytest.fixture(scope="module")
def replica(python, shared_server, tmp_path_factory):
    folder, numbers = tmp_path_factory.mktemp("replicas"), itertools.count()

    def make(**variables):
        return Replica(python, shared_server, folder / str(next(numbers)), variables)

    return make
