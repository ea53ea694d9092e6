import csv
import json
import signal
import subprocess
import time

import pytest

from tests.service.protocol_client import Client, event
from tests.service.reporting import costing, metric, report, samples, view
from tests.support.machines import NO_SERVER
from tests.support.servers import CACHECTL, Server, cachectl, clean_environment


@pytest.fixture
def run(server, client):
    def run(*args):
        done = server.cachectl(*args, "--namespace", client.namespace)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.replace(f" in {client.namespace}", "")

    return run


def rows(output):
    return [" ".join(line.split()) for line in output.splitlines()]


def report_a_job(client, job="train"):
    client.store("old", b"12345")
    start = time.time() - 100
    for rank in range(4):
        own = [event("hit", "old", time=start + 10, saved_seconds=60, bytes=5, outermost=True)]
        if rank == 2:
            miss = event("miss", "new", time=start + 11, reason="no guards fitted", outermost=True)
            own = costing(miss, 45)
        waited = {"seconds": 8, "waited_seconds": 8, "saved_seconds": 1}
        kernel = event("hit", "k", kind="cpp", time=start + 9, nested=True, local=True)
        embed = event("hit", "e", function="embed", time=start + 8, **waited)
        report(client, embed, kernel, kernel, *own, job=job, rank=rank)
    view(client, "causes")


def test_stats_for_people(client, run):
    report_a_job(client)
    assert rows(run("stats")) == [
        "All time",
        "Compile time avoided 70.5%",
        "Functions served 3 of 4",
        "Time saved 3.1 min",
        "Time compiling 45.0 s",
        "Time waiting 32.0 s in 4 waits for other machines",
        "Hit rate 93.8% of 16 lookups, in all layers",
        "Hits 7 (15 bytes served)",
        "Local hits 8",
        "Misses 1",
        "Bypasses 0",
        "Errors 0",
        "Latency p50 0 ms, p95 1 ms, p99 1 ms",
        "Entries 1 (1 variant)",
        "Stored 5 bytes",
        "",
        "Layer Rate Hits Local Misses Bypasses Errors Timeouts Saved Stored",
        "cpp 100.0% 0 8 0 0 0 0 0.0 s 0 bytes",
        "fx 87.5% 7 0 1 0 0 0 3.1 min 5 bytes",
    ]
    report(client, event("hit", "a", time=time.time() - 7200), torch="2.11.0")
    recent = rows(run("stats", "--since", "30m", "--by", " Torch-Version"))
    assert recent[-2].startswith("Torch ") and recent[-1] == "2.13.0+cpu 93.8% 7 8 1 0 0 0 3.1 min"


def test_the_dashboard_cachectl_and_metrics_agree(own_server):
    client = Client(own_server.url)
    report_a_job(client)
    outcomes = ["bypass", "error", "timeout", "store_failure", "mismatch"]
    for count, outcome in enumerate(outcomes, 1):
        report(Client(own_server.url, "other"), *[event(outcome, "a", seconds=0.3)] * count)
    stats = json.loads(own_server.cachectl("stats", "--json").stdout)
    overview, found = client.query("overview"), samples(client)
    assert stats == {name: overview[name] for name in stats}
    promised = [stats[name] for name in ("hits", "misses", "bypasses", "errors", "entries")]
    assert (promised, set(map(type, promised))) == ([7, 1, 1, 2, 1], {int})

    outcomes = {"hits": "hit", "local_hits": "local_hit", "misses": "miss", "bypasses": "bypass"}
    outcomes |= {"errors": "error", "timeouts": "timeout"}
    groups = [({}, stats)]
    for label in ("kind", "namespace"):
        groups += [({label: name}, counts) for name, counts in stats[f"{label}s"].items()]
    for labels, counts in groups:
        for name in set(stats["kinds"]["fx"]) - {
            "hit_rate",
            "avoided_share",
            "latency",
            "max_bytes",
        }:
            if name in outcomes:
                value = metric(found, "lookups_total", outcome=outcomes[name], **labels)
            else:
                value = metric(found, name, **labels) + metric(found, f"{name}_total", **labels)
            assert value == counts[name], (name, labels)
    assert metric(found, "lookup_seconds_count") == metric(found, "lookups_total") == 22
    below = [metric(found, "lookup_seconds_bucket", le=bound) for bound in ("0.25", "0.5")]
    p95 = 0.25 + 0.25 * (0.95 * 22 - below[0]) / (below[1] - below[0])
    assert stats["latency"]["p95"] == pytest.approx(p95, abs=1e-6)

    sheet = own_server.cachectl("stats", "--csv", "--by", "namespace").stdout.lstrip("\ufeff")
    for row in csv.DictReader(sheet.splitlines()):
        counts = stats["namespaces"].pop(row["namespace"])
        for name in set(counts) - {"latency", "max_bytes"}:
            assert (float(row[name]) if row[name] else None) == counts[name]
    assert not stats["namespaces"]


def test_jobs_and_one_jobs_timeline(client, run):
    assert run("jobs").startswith("No job has run recently.")
    report_a_job(client)
    assert rows(run("jobs", "--search", "TRA"))[1].endswith(
        "4 70.5% 3 of 4 3.1 min 45.0 s 1 rank disagrees"
    )
    lines = rows(run("jobs", "train"))
    assert lines[0] == "Job train, run 1"
    assert lines[2] == "70.5% of compile time avoided; 3 of 4 functions served"
    assert lines[4:] == [
        "! Rank 2 compiled what other ranks did not have to.",
        "",
        "Start Layer Function Outcome Ranks Time on a rank",
        "+0.0 s fx embed hit all waited 8.0 s, saved 1.0 s",
        "+10.0 s fx forward hit 0-1, 3 saved 60.0 s",
        "! +11.0 s fx forward miss 2 compiled 45.0 s",
        "--kernels shows 1 more step within these.",
        "",
        "Why it compiled, starting with what cost the most time",
        "",
        "45.0 s fx forward: miss",
        "no guards fitted",
        "What to do: The key was stored, but for other shapes, values, code or settings. If that "
        "was intended, later runs will hit. If not, make it the same in every run and on every "
        "rank. Where the model reads a number that must differ, such as a time, pass it as a "
        "tensor.",
        "On rank 2",
    ]
    assert "! 2 node0 1 2 1 0 0 0 1.0 s 45.0 s 8.0 s" in rows(run("jobs", "train", "--ranks"))
    assert json.loads(run("jobs", "train", "--json")) == view(client, "job", job="train")


def test_explain_ranks_the_fleets_causes_and_keeps_text_as_text(client, run):
    text = "[red]\x1b]0;title\x07\n"
    report_a_job(client, job=text)
    report(client, *costing(event("bypass", reason="a hook", remedy="remove it"), 100))
    assert rows(run("explain", "--since", "1 day", "--limit", "1"))[1:] == [
        *("", "100.0 s fx forward: bypass", "a hook", "To cache it: remove it"),
        *(
            "Seen in: train run 1 (rank 0)",
            "",
            "Showing 1 of 2 causes; use --offset 1 for the next.",
        ),
    ]
    for args in (["explain", "--offset", "1"], ["jobs"], ["jobs", text]):
        assert r"[red]\x1b]0;title\x07" in run(*args)


def test_watch_follows_the_server_through_a_restart(tmp_path):
    with Server(tmp_path) as server:
        command = [*CACHECTL, "stats", "--watch", "--interval", "0.1", "--json"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        with subprocess.Popen(
            [*command, "--url", server.url],
            env=clean_environment(),
            # A test run in the background would pass on that it ignores Ctrl-C.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            **pipes,
        ) as watcher:
            try:
                assert json.loads(watcher.stdout.readline())["hits"] == 0
                server.stop()
                assert any(line.startswith("cachectl: no answer") for line in watcher.stdout)
                server.start()
                report(Client(server.url), event("hit", "a"))
                assert any(line.startswith('{"hits": 1,') for line in watcher.stdout)
            finally:
                watcher.send_signal(signal.SIGINT)
            watcher.communicate(timeout=60)
        assert watcher.returncode == 0


@pytest.mark.parametrize(
    ("args", "complaint"),
    [
        ("stats --since 7", "needs a unit"),
        ("stats --since 0s", "must be longer than zero"),
        ("stats --by colour", "not one of layer"),
        ("stats --json --csv", "cannot be used together"),
        ("jobs --run 2", "need a JOB"),
        ("explain abc --job train", "not both"),
    ],
)
def test_a_mistake_is_named(args, complaint):
    done = cachectl(*args.split(), "--url", NO_SERVER)
    assert (done.returncode, complaint in done.stderr) == (2, True)


def test_https_to_a_plain_server_suggests_http(server):
    done = cachectl("stats", "--url", server.url.replace("http:", "https:"))
    assert done.returncode == 3
    assert f"use {server.url}" in done.stderr
