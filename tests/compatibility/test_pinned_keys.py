"""Fixed inputs keep their keys, or every cache in use would go cold at an upgrade.

After a change that is meant to alter keys, record them anew:

    RECORD_KEYS=1 make test ARGS=tests/compatibility/test_pinned_keys.py
"""

import collections
import hashlib
import json
import os
import re
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
import zstandard
from msgspec import msgpack

from compile_cache.keys.fingerprint import fingerprint
from compile_cache.keys.key import SCHEME_PART, key_of, opaque, variant_of
from compile_cache.profiles.profile import key_parts

RECORD = Path(__file__).with_name("pinned_keys.json")
# Their values differ between hosts, so only their names are pinned.
OF_THE_HOST = re.compile(
    r"the (CPU.*|C\+\+ compiler|C library|vector ISA|number of CPU threads|Python ABI)"
    r"|the torch (build|version)|the GPU or Triton build|PyTorch's (source code|C\+\+ .*)"
    r"|torch\.(backends\.quantized\.engine|_C\._get_nnpack_enabled)"
)
# There are hundreds, and one digest stands for each family.
FAMILY = re.compile(
    r"the ([\w ]+? (option|setting)|decomposition|autocast dtype|compile argument) |a function "
    r"|torch\.|PyTorch's (global )?"
)


def test_digests_of_plain_values():
    parts = SCHEME_PART | {"b": "2", "a": opaque("text")}
    values = [1, 2.5, "é", b"\0", None, (True,), {"k": [range(3)]}, {3, 1}, collections.Counter]
    assert [
        key_of("fx", parts),
        variant_of("s0 > 1", {"host": parts}),
        key_of("profile", SCHEME_PART | key_parts("job", "tag")),
        fingerprint(values),
    ] == [
        "70f937a3e65e55d5bfab33969202f5bdd479bb28dddc36f3b53833fe54c5090a",
        "d1b77630c1fe0e13c3be580e14de79ec",
        "92ae7531cd061404896fd413f7743e6468ef239bae0d982f442296c9835d3d00",
        "#2204a42f92c0a78c05eee9e36aa83267",
    ]


def digest(value):
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


def portable(parts):
    kept, families = {}, collections.defaultdict(list)
    for name, value in sorted(parts.items()):
        if OF_THE_HOST.fullmatch(name):
            families["(names of the host's parts)"].append(name)
        elif family := FAMILY.match(name):
            families[f"{family[0]}..."].append((name, value))
        else:
            kept[name] = value
    return kept | {name: digest(members) for name, members in families.items()}


def stored_entries(folder):
    """Read from the files themselves, whose format is released."""
    for path in folder.rglob("entries/*/*"):
        manifest = msgpack.decode(path.read_bytes())["manifest"]
        blob = path.parents[2] / "blobs" / manifest["blob"]["digest"]
        yield manifest, msgpack.decode(zstandard.decompress(blob.read_bytes()))


def pinned_of(manifest, files):
    pinned = portable(manifest["parts"]) | {"(files)": sorted(files)}
    for name, parts in manifest.get("dependencies", {}).items():
        pinned[f"(depends on {name})"] = digest(portable(parts))
    if traced := manifest.get("details", {}).get("traced"):
        pinned["(traced)"] = traced
    if frame := files.get("frame.msgpack"):
        entry = msgpack.decode(frame)
        pinned["(fields)"] = list(entry)
        pinned |= {f"({name})": digest(entry[name]) for name in ("probes", "mentions", "findings")}
    return pinned


@pytest.mark.skipif(
    (version("torch").partition("+")[0], sys.version_info[:2]) != ("2.13.0", (3, 11)),
    reason="the record is of torch 2.13.0 on Python 3.11",
)
def test_keys_of_real_compiles(machine, own_server):
    host = machine(forked=False)
    job = Path(__file__).with_name("keyed_job.py")
    run = host.run(job, TORCH_COMPILE_CACHE_KEY_TAG="pinned", PYTHONHASHSEED=0)
    assert (run.correct, run.warnings) == (True, [])
    found = {
        f"{manifest['kind']} {manifest['function']}": pinned_of(manifest, files)
        for manifest, files in stored_entries(host.folder)
        if manifest["kind"] in ("frame", "aot", "fx")
    }
    if os.environ.get("RECORD_KEYS"):
        RECORD.write_text(json.dumps(found, indent=1, sort_keys=True) + "\n")
    assert found == json.loads(RECORD.read_text())
