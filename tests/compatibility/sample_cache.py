"""Has the released server store one of everything, and reads it all back from any server."""

import hashlib

from msgspec import json, msgpack

from compile_cache.protocol.entries import Signature
from compile_cache.protocol.revocations import Holdings
from compile_cache.protocol.usage import Recall, Remember, Usage
from tests.service.protocol_client import ADMIN_TOKEN, Client, event, key, ref
from tests.service.reporting import costing, report, samples, sheet, view
from tests.support.waiting import wait_until

WITH_TOKENS = {"COMPILE_CACHE_ADMIN_TOKEN": ADMIN_TOKEN}
# The pull request's namespace reads through to the team's.
TEAM, PULL_REQUEST = "team", "pull-request"
KINDS = {"kernel": "cpp", "graph": "fx", "large": "aot", "purged": "fx", "quarantined": "fx"}
PARTS = {"the key scheme": "1", "the graph": "mm", "the dtype of input 0": "float32"}
# The server keeps a blob of this size out of Redis, and streams it.
LARGE_BLOB = b"large" * 200_000
_SHEETS = ["stats", "series", "causes", "jobs", "ranks", "timeline"]
# These fields change with the clock, or with each lookup.
_UNSTEADY = {"age_seconds", "used_at", "hits"}


def fill(url):
    """Returns the secret of each token that it made, by name."""
    admin = Client(url, TEAM, ADMIN_TOKEN)
    # Only the release lacks this route, so this shows whose server is being filled.
    admin.post("directory", b"\x80", status=404)
    secrets = {
        "trainer": admin.issue("trainer", {TEAM: "write", PULL_REQUEST: "write"}),
        "reader": admin.issue("reader", {TEAM: "read"}, lifetime_seconds=1e10),
        "revoked": admin.issue("revoked", {"*": "admin"}),
    }
    admin.admin("tokens/revoke", name="revoked")
    admin.admin("read-through", namespace=PULL_REQUEST, trusted=TEAM)

    job = Client(url, TEAM, secrets["trainer"])
    _store_entries(job)
    Client(url, PULL_REQUEST, secrets["trainer"]).store("graph", b"patched", variant=2)
    admin.admin("pins", key=key("graph"), namespace=TEAM)
    admin.purge(job="abandoned")
    job.quarantine("quarantined", "it gave other numbers")

    usage = Usage(id="a", script="b", arguments="c", rank=0, refs=[ref("graph")])
    job.post("usage/remember", Remember([key("train")], usage), 202)
    wait_until(lambda: _recall(job)["usages"])
    _report_lookups(job)
    wait_until(lambda: admin.query(f"entries/{key('graph')}", namespace=TEAM)["hits"])
    return secrets


def _store_entries(job):
    job.store("kernel", kind="cpp", compile_seconds=2.0)
    for variant in range(2):
        job.store(
            "graph",
            f"graph {variant}".encode(),
            variant=variant,
            needs=[ref("kernel", "cpp")],
            parts=PARTS,
            dependencies={"aten.mm": {"its schema": "mm(Tensor, Tensor)"}},
            details={"guards": [f"s0 > {variant}"]},
            compile_seconds=5.0,
            signature=Signature("ed25519", b"public key", b"statement", b"value"),
        )
    job.store("large", LARGE_BLOB, kind="aot", needs=[ref("graph")])
    job.store("purged", job="abandoned")
    job.store("quarantined")


def _report_lookups(job):
    miss = event("miss", "other", parts=PARTS | {"the dtype of input 0": "bfloat16"})
    bypass = event("bypass", kind="aot", reason="it has a hook", remedy="remove the hook")
    report(job, event("hit", "graph", seconds=0.02, saved_seconds=5.0, bytes=7), bypass)
    report(job, *costing(miss, 4.0), rank=1)


def durable_answers(url, secrets):
    """Returns what a server says of everything that must outlive its index."""
    admin = Client(url, TEAM, ADMIN_TOKEN)
    refs = [ref(name, kind) for name, kind in KINDS.items()]
    answers = {
        "entries": admin.query("entries"),
        "details": [admin.query(f"entries/{key(name)}", namespace=TEAM) for name in KINDS],
        "pins": admin.query("entries", pinned="true"),
        "lookups": lookups(url, refs),
        "revocations": msgpack.decode(admin.post("revocations", Holdings(refs)).data),
        "prefetch lists": _recall(admin),
        "tokens": admin.query("tokens"),
        "secrets": {name: Client(url, TEAM, s).whoami().status for name, s in secrets.items()},
        "read-through": admin.query("read-through"),
        "audit log": admin.query("audit"),
    }
    return _steady(answers) | {
        "statistics": admin.query("stats"),
        "metrics": _metrics(admin),
    }


def recent_answers(url):
    """Returns what a server says of the last days' events, which only its index holds."""
    admin = Client(url, TEAM, ADMIN_TOKEN)
    explained = admin.explain(job="train")
    for each in explained["explanations"]:
        del each["reasons"]  # They are worded anew for each request, and wording may change.
    return {
        "hits": [entry["hits"] for entry in admin.query("entries")["entries"]],
        "jobs": view(admin, "jobs"),
        "job": view(admin, "job", job="train"),
        "causes": view(admin, "causes")["causes"],
        "explanations": explained,
        "CSV columns": {name: list(sheet(admin, name, job="train")[0]) for name in _SHEETS},
    }


def lookups(url, refs):
    """Returns the entries and the blobs' digests that a job in each namespace would get."""
    answers = []
    for namespace in (TEAM, PULL_REQUEST):
        entries, blobs = Client(url, namespace, ADMIN_TOKEN).lookup(*refs)
        digests = sorted(hashlib.sha256(blob).hexdigest() for blob in blobs)
        answers.append({"entries": list(entries.values()), "blobs": digests})
    return json.decode(json.encode(answers))


def _recall(client):
    return msgpack.decode(client.post("usage/recall", Recall([key("train")])).data)


def _metrics(client):
    """Requests are counted by each process, so only the names of their labels are kept."""
    found = {}
    for sample in samples(client):
        if "route" in sample.labels:
            found[sample.name] = sorted(sample.labels)
        else:
            found[f"{sample.name} {sorted(sample.labels.items())}"] = sample.value
    return found


def _steady(value):
    if isinstance(value, dict):
        return {name: _steady(each) for name, each in value.items() if name not in _UNSTEADY}
    return [_steady(each) for each in value] if isinstance(value, list) else value


def known_fields(answer, released):
    """Returns the answer without the fields that were added since the release."""
    if isinstance(answer, dict) and isinstance(released, dict):
        return {
            name: known_fields(answer[name], released[name]) for name in released.keys() & answer
        }
    if isinstance(answer, list) and isinstance(released, list) and len(answer) == len(released):
        return list(map(known_fields, answer, released))
    return answer
