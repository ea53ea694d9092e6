import json
import os
import pty
import subprocess
from contextlib import suppress

import pytest

from tests.service.protocol_client import event, key
from tests.support.servers import CACHECTL, cachectl, clean_environment


def run(server, client, *args, input=""):
    return server.cachectl(*args, "--namespace", client.namespace.upper(), input=input)


def test_the_url_may_be_typed_loosely(server):
    result = cachectl("stats", "--json", "--url", f" 127.0.0.1:{server.port}/\n")
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize("command", ["ls --all", "ls --json", "stats"])
def test_a_table_into_a_closed_pipe_is_silent(command, server, client):
    client.store("a")
    reading, writing = os.pipe()
    os.close(reading)
    args = [*CACHECTL, *command.split(), "--url", server.url]
    done = subprocess.run(args, env=clean_environment(), stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.parametrize(("command", "words"), [("gc", b"Compacting"), ("purge", b"Searching")])
def test_progress_is_shown_on_a_terminal(command, words, server, client):
    screen, terminal = pty.openpty()
    args = [*CACHECTL, command, "--dry-run", "--namespace", client.namespace, "--url", server.url]
    subprocess.run(args, env=clean_environment(TERM="xterm"), stderr=terminal, check=True)
    os.close(terminal)
    shown = b""
    with suppress(OSError):  # how a terminal says that it has no more
        while piece := os.read(screen, 1 << 16):
            shown += piece
    os.close(screen)
    assert words in shown


def test_purge_asks_first(server, client):
    client.store("a", b"12345")
    dry = run(server, client, "purge", "--dry-run")
    assert dry.stdout == "Would purge 1 entry (1 variant, 5 bytes).\n"
    declined, unanswered = run(server, client, "purge", input="n\n"), run(server, client, "purge")
    assert (declined.returncode, unanswered.returncode, client.stats()["entries"]) == (1, 1, 1)
    assert "add --yes" in unanswered.stderr
    accepted = run(server, client, "purge", input="Y\n")
    assert accepted.stderr == "Purge 1 entry (1 variant, 5 bytes)? [y/N] "
    assert (accepted.stdout, client.stats()["entries"]) == (
        dry.stdout.replace("Would purge", "Purged"),
        0,
    )


def test_a_purge_of_nothing_does_not_ask(server, client):
    done = run(server, client, "purge", "--older-than", "30d")
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout == "Purged 0 entries (0 variants, 0 bytes).\n"


def test_purge_passes_every_filter_on(server, client):
    doomed = client.namespace * 2
    client.store(doomed)
    client.store("kind", kind="aot")
    client.store("job", job="other")
    client.store("torch", torch="2.16.0")

    def count(*args):
        return json.loads(run(server, client, "purge", "--json", *args).stdout)["entries"]

    assert count("--dry-run", "--kind", "FX", "--job", "train", "--torch-version", "2.13") == 1
    assert count("--yes", "--older-than", "7 days") == 0
    assert count("--yes", doomed[:16].upper()) == 1
    assert client.stats()["entries"] == 3


def test_explain_a_job(server, client):
    client.store("old", parts={"input 0": "float32"})
    for rank in (0, 1, 2, 5):
        client.report(
            event("miss", "new", parts={"input 0": "bfloat16"}),
            event("bypass", function="loss", reason="it has a hook", remedy="remove the hook"),
            event("miss", "kernel", kind="cpp"),
            rank=rank,
        )
    output = run(server, client, "explain", "--job", "train").stdout
    assert output.replace(f" in {client.namespace}", "").splitlines() == [
        "Job train: 8 misses, 4 bypasses",
        "",
        f"fx forward: miss 4 times (ranks 0-2, 5; key {key('new')[:12]})",
        "  input 0 is bfloat16, was float32",
        f"  (compared with {key('old')[:12]})",
        "  What to do: If the change was intended, later runs will hit. If not, make it the same "
        "in every run and on every rank.",
        "",
        "fx loss: bypass 4 times (ranks 0-2, 5)",
        "  it has a hook",
        "  To cache it: remove the hook",
        "",
        "Kernels and probes: 4 cpp misses",
    ]


def test_explain_a_key_keeps_users_text_as_text(server, client):
    name, text = client.namespace * 2, "[red]:smile:\x1b]0;title\x07\x9b\n"
    client.store(name, function=text, job=text)
    client.report(event("error", name, function=text, reason=text), job=text)
    output = run(server, client, "explain", name[:10].upper()).stdout
    assert output.count(r"[red]:smile:\x1b]0;title\x07\x9b\n") == 5
    as_json = run(server, client, "explain", name, "--json").stdout
    assert as_json.isascii()
    assert json.loads(as_json)["explanations"][0]["reasons"] == [text]


def test_an_unknown_job_has_its_own_exit_code(server):
    result = server.cachectl("explain", "--job", "nobody")
    assert result.stderr == "cachectl: the job 'nobody' has no recent events\n"
    assert result.returncode == 4
