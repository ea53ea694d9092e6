"""What holds for every command: quick help, completion, and failures of one line."""

import importlib
import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import click
import pytest

from compile_cache.cli.root import SECTIONS
from compile_cache.cli.root import cachectl as root
from tests.support.programs import find
from tests.support.servers import CACHECTL, cachectl, clean_environment

HEAVY = {"boto3", "cryptography", "fastapi", "redis", "rich", "torch", "urllib3", "zstandard"}
REFERENCE = Path(__file__).parents[2] / "docs/cachectl.md"


def python(code, *args, **variables):
    command = [sys.executable, "-c", code, *args]
    environment = clean_environment(**variables)
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)


def names(group):
    return group.list_commands(click.Context(group))


def paths(group, *above):
    for name in names(group):
        yield [*above, name]
        if isinstance(command := group.commands[name], click.Group):
            yield from paths(command, *above, name)


def test_no_help_page_imports_anything_heavy():
    code = """
import json, sys
from compile_cache.cli.root import run
for path in json.loads(sys.argv[1]):
    sys.argv[1:] = [*path, "--help"]
    assert run() == 0
print(json.dumps(list(sys.modules)))
"""
    # As in a job's shell, where the hook is loaded too.
    done = python(code, json.dumps([[], *paths(root)]), COMPILE_CACHE_URL="never.invalid")
    assert done.returncode == 0, done.stderr
    assert HEAVY & set(json.loads(done.stdout.splitlines()[-1])) == set()


def test_the_main_help_loads_no_command_and_each_is_in_the_module_that_it_names():
    code = "import sys; from compile_cache.cli.root import run; run(); print(list(sys.modules))"
    assert "cli.commands.serve" not in python(code, "--help").stdout
    for section in SECTIONS.values():
        for name, (module, _) in section.items():
            found = vars(importlib.import_module(f"compile_cache.cli.commands.{module}")).values()
            assert name in [it.name for it in found if isinstance(it, click.Command)]


def test_the_help_lists_each_command_once_under_a_heading():
    lines = cachectl("--help").stdout.splitlines()
    assert "Manage entries:" in lines
    listed = [line.split()[0] for line in lines if line[:2] == "  " and line[2:3].islower()]
    assert sorted(listed) == names(root)


def test_the_reference_has_every_command():
    rows = [line.split("|")[1] for line in REFERENCE.read_text().splitlines() if line[:1] == "|"]
    assert [name for name in names(root) if not any(f"`{name}`" in row for row in rows)] == []


def test_a_wrong_command_is_one_line():
    for args in (["stat"], ["completion", "csh"], ["import"], ["--nonsense"]):
        done = cachectl(*args)
        assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)


def test_a_closed_pipe_is_silent():
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([*CACHECTL, "--help"], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")


def test_a_full_disk_is_one_line():
    with Path("/dev/full").open("w") as full:
        done = subprocess.run([*CACHECTL, "--help"], stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (1, "cachectl: No space left on device\n")


def test_a_bug_is_one_line_unless_its_traceback_is_asked_for():
    code = """
from compile_cache.cli.main import main
from compile_cache.cli.root import cachectl
cachectl.command("bug")(lambda: 1 / 0)
main()
"""
    done = python(code, "bug")
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 1)
    assert "ZeroDivisionError" in done.stderr
    assert "Traceback" in python(code, "bug", COMPILE_CACHE_TRACEBACK="1").stderr


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_export_is_one_line_and_leaves_no_file(stop, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(120)
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        process = subprocess.Popen(
            [*CACHECTL, "export", tmp_path / "file", "--url", url],
            env=clean_environment(),
            stderr=subprocess.PIPE,
            # The tests may have been started in the background, which ignores SIGINT.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        with silent.accept()[0]:
            process.send_signal(stop)
            assert process.communicate(timeout=120)[1] == b"cachectl: interrupted\n"
    assert process.returncode == 130
    assert list(tmp_path.iterdir()) == []


# Each loads the script and prints what it offers for `cachectl export --na`.
SHELLS = {
    "bash": """eval "$(cachectl completion bash)"
        COMP_WORDS=(cachectl export --na) COMP_CWORD=2
        $(complete -p cachectl | sed 's/.*-F //; s/ .*//') cachectl; echo $COMPREPLY""",
    "zsh": """compdef() { completer=$1 }; _describe() { print -l -- $completions_with_descriptions }
        eval "$(cachectl completion zsh)"; words=(cachectl export --na) CURRENT=3; $completer""",
    "fish": "cachectl completion fish | source; complete --do-complete 'cachectl export --na'",
}


@pytest.mark.parametrize("shell", SHELLS)
def test_a_real_shell_completes_a_flag(shell, tmp_path):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = clean_environment(PATH=path, HOME=str(tmp_path))
    command = [find(shell), "-c", SHELLS[shell]]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert done.stdout.startswith("--namespace"), done.stderr
