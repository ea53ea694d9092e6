import json

from hypothesis import given
from hypothesis import strategies as st

from compile_cache.profiles.attempt import RankInfo, first_offered
from tests.profiles.jobs import DOUBLE, job
from tests.support.servers import free_ports


class Store(dict):
    def compare_set(self, key, expected, desired):
        if self.get(key, b"") == expected.encode():
            self[key] = desired if isinstance(desired, bytes) else desired.encode()
        return self.get(key, expected.encode())


# The order in which two nodes' ranks ask, and whether each node counted the restart.
attempts = st.tuples(st.permutations(range(4)), st.tuples(st.booleans(), st.booleans()))


@given(st.lists(attempts, max_size=4))
def test_ranks_agree_however_their_nodes_count_restarts(history):
    store = Store()
    restarts = [0, 0]
    for number, (order, counted) in enumerate(history):
        restarts = [count + step for count, step in zip(restarts, counted, strict=True)]
        places = [RankInfo(rank, 4, str(rank // 2), str(restarts[rank // 2])) for rank in order]
        read = {first_offered(store, p, "key", f"{number} {p.rank}".encode()) for p in places}
        assert read == {f"{number} {order[0]}".encode()}


def test_a_rank_that_never_asked_before_the_restart_starts_the_new_attempt():
    store = Store()
    first_offered(store, RankInfo(0, 2, "0", "0"), "key", b"old")
    read = [
        first_offered(store, RankInfo(rank, 2, "0", "1"), "key", b"%d" % rank) for rank in (1, 0)
    ]
    assert read == [b"1", b"1"]


def test_a_late_rank_reads_what_the_first_did_and_a_restart_reads_afresh(machine):
    before = """
import os, pathlib, time, compile_cache
rank, restart = os.environ["RANK"], os.environ["TORCHELASTIC_RESTART_COUNT"]
os.environ["COMPILE_CACHE_LOCAL_DIR"] = f"local-{restart}-{rank}"
while rank == "1" and not pathlib.Path(f"graphs-{restart}-0").exists():
    time.sleep(0.05)
"""
    after = """
compile_cache.core.session.end()  # waits for the upload
pathlib.Path(f"graphs-{restart}-{rank}").write_text(str(dynamic).lower())
sys.exit((restart, rank) == ("0", "1"))
"""
    node = machine(forked=False)
    script = node.script(job(before + DOUBLE + after))
    address = ["--master-addr", "127.0.0.1", "--master-port", str(free_ports(1)[0])]
    launch = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--max-restarts=1", *address]
    run = node.python(*launch, script, "4", "5")
    assert (run.status, run.warnings) == (0, []), run.stderr
    assert {path.name: json.loads(path.read_text()) for path in node.folder.glob("graphs-*")} == {
        "graphs-0-0": [False, True],
        "graphs-0-1": [False, True],
        "graphs-1-0": [True],
        "graphs-1-1": [True],
    }
