import subprocess
import sys
import time
from functools import reduce

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from compile_cache.store_format.records import EntryId, Removal
from compile_cache_service.reports.explanations.event import describe_removal
from compile_cache_service.storage.records import Record
from tests.support.servers import clean_environment

removals = st.lists(
    st.builds(
        Removal, st.sampled_from(["purged", "quarantined", "evicted"]), st.floats(0, 20).map(round)
    ),
    max_size=30,
)


def merged(removals):
    return reduce(Record.with_removal, removals, Record(EntryId("key", "ns", "fx")))


@settings(derandomize=True, deadline=None)
@given(removals, st.randoms())
def test_removals_merge_alike_in_any_order_and_keep_the_last_revocation(removals, random):
    record = merged(removals)
    assert merged(random.sample(removals * 2, 2 * len(removals))) == record
    revoked = [removal.at for removal in removals if removal.cause != "evicted"]
    assert (record.revocation and record.revocation.at) == max(revoked, default=None)


@pytest.mark.parametrize(
    ("age", "words"),
    [(-600, "just now"), (3700, "1 hour ago"), (7300, "2 hours ago"), (300_000, "3 days ago")],
)
def test_a_removal_is_told_by_its_age(age, words):
    assert describe_removal(Removal("purged", time.time() - age)) == f"purged {words}"


def test_the_service_imports_only_the_protocol_and_stores_of_the_client():
    code = "import importlib, pkgutil, sys, compile_cache_service as service\n"
    code += "for each in pkgutil.walk_packages(service.__path__, service.__name__ + '.'):\n"
    code += "    importlib.import_module(each.name)\n"
    code += "print(*sys.modules)"
    output = subprocess.check_output(
        [sys.executable, "-c", code], env=clean_environment(), text=True
    )
    ours = [name for name in output.split() if name.startswith(("compile_cache.", "torch"))]
    assert {name.split(".")[1] for name in ours} == {"errors", "protocol", "store_format", "stores"}
