"""Many writers of one profile on a real server, without PyTorch."""

import json
import subprocess
import sys
import uuid

import pytest

from compile_cache.core.session import Session
from compile_cache.profiles.job import JobProfile
from compile_cache.profiles.profile import Shape
from compile_cache.protocol.limits import MAX_VARIANTS
from compile_cache.settings import read_settings
from tests.support.machines import NO_SERVER, as_the_same_server
from tests.support.servers import cachectl, clean_environment


def tensor(*size):
    return Shape("?", tuple(map(str, size)), ("1",) * len(size))


@pytest.fixture
def fleet(shared_server, tmp_path):
    class Fleet:
        job_id = uuid.uuid4().hex

        def start(self, machine, url=shared_server.url, namespace="default", tag=""):
            variables = {"URL": url, "NAMESPACE": namespace, "TIMEOUT": "60"}
            variables["LOCAL_DIR"] = str(tmp_path / str(machine))
            as_the_same_server(variables["LOCAL_DIR"], url)
            session = Session(
                read_settings({f"COMPILE_CACHE_{k}": v for k, v in variables.items()})
            )
            profile = JobProfile(session, self.job_id, tag)
            profile.begin(lambda key, files: files)
            return session, profile

        def run(self, machine, function, shape, **options):
            session, profile = self.start(machine, **options)
            joined = profile.observe(function, "x", shape)
            profile.save()
            session.close()
            return joined

        def cachectl(self, command, *args):
            return shared_server.cachectl("profile", command, f" {self.job_id}\n", *args)

        def shown(self, *args):
            inputs = json.loads(self.cachectl("show", "--json", *args).stdout)["inputs"]
            return {each["function"]: each["shape"] for each in inputs}

    return Fleet()


def test_more_writers_than_the_server_keeps_variants_lose_nothing(fleet):
    stages = [f"stage {n}" for n in range(MAX_VARIANTS + 4)]
    ranks = [fleet.start(stage) for stage in stages]
    for stage, (session, profile) in zip(stages, ranks, strict=True):
        profile.observe(stage, "x", tensor(4))
        profile.save()
        session.close()
    assert fleet.shown().keys() == set(stages)


def test_what_blind_writers_push_out_comes_back_with_the_next_attempt(fleet):
    stages = [f"stage {n}" for n in range(MAX_VARIANTS + 2)]
    for stage in stages:
        fleet.run(stage, stage, tensor(4), url=NO_SERVER)
    for stage in stages:
        fleet.start(stage)[0].close()  # uploads what it wrote without seeing the others
    assert len(fleet.shown()) == MAX_VARIANTS
    for stage in stages:
        fleet.run(f"fresh {stage}", stage, tensor(4))
    assert fleet.shown().keys() == set(stages)


def test_a_running_job_does_not_write_back_what_was_reset(fleet):
    fleet.run("a", "old", tensor("?"))
    session, profile = fleet.start("a")
    assert fleet.cachectl("reset").stdout == f"Reset the shape profile of {fleet.job_id}.\n"
    profile.observe("new", "x", tensor(4))
    profile.save()
    session.close()
    assert fleet.shown() == {"new": "size [4]"}


def test_a_machine_that_was_cut_off_does_not_undo_a_reset(fleet):
    fleet.run("a", "old", tensor("?"))
    assert fleet.cachectl("reset").returncode == 0
    assert fleet.run("a", "old", tensor(4), url=NO_SERVER) == tensor("?")
    fleet.run("a", "new", tensor(4), url=NO_SERVER)
    assert fleet.run("a", "old", tensor(4)) == tensor(4)
    assert fleet.shown() == {"old": "size [4]", "new": "size [4]"}


def test_show_lists_what_is_dynamic_as_plain_text(fleet):
    fleet.run("a", "f\x1b[2J", tensor(2, 64))
    fleet.run("b", "f\x1b[2J", tensor(2, 96))
    fleet.run("b", "g", Shape("7", "?", "?"))
    lines = [
        f"{fleet.job_id} has 2 inputs in 2 frames, of which it compiles 1 as dynamic.",
        "f\\x1b[2J",
        "  x: size [2, ?]",
    ]
    assert fleet.cachectl("show").stdout.splitlines() == lines
    assert fleet.cachectl("show", "--all").stdout.splitlines() == [*lines, "g", "  x: the number 7"]


def test_a_profile_belongs_to_its_namespace_and_tag(fleet):
    fleet.run("a", "f", tensor(4), namespace="team", tag="v2")
    for command, *args in (["show", "--tag", "v2"], ["reset", "--namespace", "team"]):
        result = fleet.cachectl(command, *args)
        assert (result.returncode, result.stdout) == (4, "")
        assert "no shape profile" in result.stderr
    assert fleet.shown("--namespace", "Team", "--tag", "v2") == {"f": "size [4]"}


@pytest.mark.parametrize("command", ["show", "reset"])
def test_the_commands_need_no_torch_and_name_what_is_wrong(command, fleet, shared_server):
    fleet.run("a", "f", tensor(4))
    code = "import sys; sys.modules['torch'] = None; import compile_cache.cli.main as m; m.main()"
    argv = [sys.executable, "-c", code, "profile", command, fleet.job_id, "--json"]
    done = subprocess.run(
        [*argv, "--url", shared_server.url], env=clean_environment(), capture_output=True
    )
    assert (done.returncode, done.stderr, type(json.loads(done.stdout))) == (0, b"", dict)
    for job_id, status, words in ((" ", 2, "job id is empty"), ("train", 3, NO_SERVER)):
        result = cachectl("profile", command, job_id, "--url", NO_SERVER)
        assert (result.returncode, result.stderr.count("\n")) == (status, 1)
        assert words in result.stderr
