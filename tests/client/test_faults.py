"""Whatever goes wrong, the job finishes with the right result, one warning and exact counts."""

import socketserver
import threading
from contextlib import contextmanager, suppress

import pytest

from compile_cache.protocol.entries import Found
from compile_cache.protocol.frames import frame
from tests.client.programs import COLD, FRESH, ONE_KERNEL, PRODUCT, WARM
from tests.support.machines import NO_SERVER

LAYERS = ("frame", "aot", "fx")


def answer(status, body, length=None):
    head = (
        f"HTTP/1.1 {status} X\r\nContent-Length: {length or len(body)}\r\nConnection: close\r\n\r\n"
    )
    return head.encode() + body


def silent(connection, stopping):
    stopping.wait()


def trickling(connection, stopping):
    connection.sendall(answer(200, (1 << 20).to_bytes(4, "big"), length=1 << 21))
    while not stopping.wait(0.05):
        connection.sendall(b"\0")


def saying(data):
    return lambda connection, stopping: connection.sendall(data)


@contextmanager
def misbehaving(behaviour):
    stopping = threading.Event()

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(OSError):
                self.request.recv(1 << 20)
                behaviour(self.request, stopping)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_address[1]}"
        stopping.set()
        server.shutdown()


@pytest.mark.parametrize(
    ("behaviour", "outcome"),
    [
        pytest.param(silent, "timeout", id="silent"),
        pytest.param(trickling, "timeout", id="trickling"),
        pytest.param(saying(b""), "error", id="hangs up"),
        pytest.param(saying(b"SSH-2.0\r\n"), "error", id="not http"),
        pytest.param(saying(answer(200, b"<html>Welcome</html>")), "error", id="a web page"),
        pytest.param(saying(answer(200, frame(Found([])))), "error", id="another answer"),
        pytest.param(saying(answer(500, b"oops")), "error", id="failing"),
    ],
)
def test_a_misbehaving_server(machine, behaviour, outcome):
    with misbehaving(behaviour) as url:
        run = machine().run(PRODUCT, COMPILE_CACHE_URL=url)
    assert (run.correct, run.outcomes()) == (True, {f"{kind} {outcome}": 1 for kind in LAYERS})
    [warning] = run.warnings
    assert url in warning


@pytest.mark.parametrize(
    ("variable", "value"),
    [("URL", "redis://127.0.0.1:9"), ("MODE", "readwrong"), ("TOKEN_FILE", "absent.txt")],
)
def test_a_bad_setting_turns_the_cache_off(machine, variable, value):
    run = machine().run(PRODUCT, **{f"COMPILE_CACHE_{variable}": value})
    assert (run.correct, run.events()) == (True, [])
    [warning] = run.warnings
    assert f"COMPILE_CACHE_{variable}: " in warning


def test_work_done_while_the_server_was_away_goes_up_with_the_next_run(machine, own_server):
    offline = machine()
    run = offline.run(PRODUCT, COMPILE_CACHE_URL=NO_SERVER)
    assert (run.correct, run.outcomes()) == (True, {f"{kind} error": 1 for kind in LAYERS})
    assert len(run.warnings) == 1
    assert offline.run(PRODUCT, COMPILE_CACHE_URL=NO_SERVER).graphs == WARM
    assert offline.run(PRODUCT).graphs == WARM
    assert machine().run(PRODUCT).graphs == FRESH


def test_a_purge_reaches_copies_and_backlogs(machine, own_server):
    holder, offline = machine(), machine()
    holder.run(PRODUCT)
    offline.run(PRODUCT, COMPILE_CACHE_URL=NO_SERVER)
    assert own_server.cachectl("purge", "--all", "--yes").returncode == 0
    assert offline.run(PRODUCT.replace("x @ x", "x @ x @ x")).graphs == COLD
    assert own_server.stats()["entries"] == len(LAYERS)
    assert holder.run(PRODUCT).graphs == COLD
    assert machine().run(PRODUCT).graphs == FRESH


def test_what_a_killed_job_had_compiled_is_on_the_server(machine, own_server):
    killed = machine().run("""
        import os, time, compile_cache

        torch.compile(lambda x: x @ x)(torch.arange(4.0).view(2, 2))
        while compile_cache.stats().stores < 3:
            time.sleep(0.05)
        os.kill(os.getpid(), 9)
    """)
    assert killed.status == -9
    assert machine().run(PRODUCT).graphs == FRESH


def flip_a_byte_of_each(files):
    assert files
    for path in files:
        data = path.read_bytes()
        path.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))


def test_damaged_blobs_on_the_server_are_refused_and_healed(machine, own_server):
    machine().run(ONE_KERNEL)
    flip_a_byte_of_each([path for path in own_server.data_dir.rglob("*sha256-*") if path.is_file()])
    run = machine().run(ONE_KERNEL)
    assert (run.correct, run.outcomes()) == (True, {f"{k} error": 1 for k in (*LAYERS, "cpp")})
    assert len(run.warnings) == 1
    assert machine().run(ONE_KERNEL).outcomes() == FRESH | {"frame hit": 1, "cpp hit": 1}


def test_damaged_local_copies_are_fetched_again(machine):
    damaged = machine()
    damaged.run(PRODUCT)
    flip_a_byte_of_each(list(damaged.folder.rglob("blobs/*")))
    run = damaged.run(PRODUCT)
    assert (run.correct, run.graphs, run.warnings) == (True, FRESH, [])


def test_a_binary_that_does_not_load_is_built_again(machine, own_server):
    machine().run(f"""
    from compile_cache.core.lookup import Lookup

    store = Lookup.store

    def store_garbage(self, files, *args, **kwargs):
        garbage = dict.fromkeys(files, b"not a library")
        return store(self, garbage if self.kind == "cpp" else files, *args, **kwargs)

    Lookup.store = store_garbage{ONE_KERNEL}""")
    run = machine().run(ONE_KERNEL)
    assert (run.correct, run.outcomes()) == (True, FRESH | {"frame hit": 1, "cpp error": 1})
    assert machine().run(ONE_KERNEL).outcomes() == FRESH | {"frame hit": 1, "cpp hit": 1}


@pytest.mark.without_frames
def test_an_entry_that_pytorch_cannot_load_is_replaced(machine, own_server):
    machine().run(f"""
    from torch._functorch._aot_autograd.aot_autograd_result import AOTAutogradResult as Entry

    Entry.__getstate__ = lambda self: vars(self) | {{"dispatch_wrappers": 0}}{PRODUCT}""")
    run = machine().run(PRODUCT)
    assert (run.correct, run.graphs) == (True, {"aot error": 1, "fx hit": 1, "fx local hit": 1})
    assert machine().run(PRODUCT).graphs == FRESH


@pytest.mark.without_frames
def test_purging_a_needed_graph_makes_its_entry_miss_once(machine, own_server):
    machine().run(PRODUCT)
    own_server.cachectl("purge", "--kind", "fx", "--yes")
    run = machine().run(PRODUCT)
    assert (run.correct, run.graphs) == (True, {"aot miss": 1, "fx miss": 2})
    assert run.reasons("aot") == ["it is stored, but a compiled graph that it needs is not"]
    assert machine().run(PRODUCT).graphs == FRESH


def test_a_result_that_cannot_be_pickled_is_a_counted_failure(machine, own_server):
    run = machine().run(f"""
    from torch._inductor.output_code import CompiledFxGraph

    CompiledFxGraph.__reduce_ex__ = None{PRODUCT}""")
    assert run.correct
    assert run.graphs == COLD | {"fx store_failure": 1, "aot store_failure": 1}
    assert own_server.stats()["store_failures"] == 2
    assert machine().run(PRODUCT).graphs == COLD


def test_a_changed_seam_turns_its_layers_off(machine, shared_server):
    machine().run(ONE_KERNEL)
    run = machine(forked=False).run(
        f"""
    import compile_cache
    from torch._inductor.codecache import FxGraphCache

    save = FxGraphCache._save_graph
    FxGraphCache._save_graph = staticmethod(lambda name, *rest: save(name, *rest))
    compile_cache.enable(sys.argv[1]){ONE_KERNEL}""",
        shared_server.url,
        COMPILE_CACHE_URL=None,
    )
    assert (run.correct, run.outcomes()) == (True, {"cpp hit": 1})
    [warning] = run.warnings
    assert "FxGraphCache._save_graph takes (name, rest)" in warning


@pytest.mark.parametrize("damage", [b"", b"\0" * 40, b"raise SystemExit"], ids=repr)
@pytest.mark.parametrize("url", [None, NO_SERVER], ids=["with a server", "alone"])
def test_damaged_files_in_pytorchs_folder_are_mended(machine, damage, url):
    host = machine()
    host.run(ONE_KERNEL)
    for path in (host.folder / "inductor").rglob("*"):
        if path.is_file():
            path.write_bytes(damage)
    run = host.run(ONE_KERNEL, **{"COMPILE_CACHE_URL": url} if url else {})
    outcome = "error" if url else "hit"
    assert (run.correct, run.outcomes()) == (True, {f"{k} {outcome}": 1 for k in (*LAYERS, "cpp")})


def test_a_downloaded_kernel_has_the_permissions_of_a_built_one(machine, own_server):
    hosts = [machine(), machine()]
    assert [host.run(ONE_KERNEL).outcomes("cpp") for host in hosts] == [
        {"cpp miss": 1},
        {"cpp hit": 1},
    ]
    built, downloaded = ({path.stat().st_mode for path in h.folder.rglob("*.so")} for h in hosts)
    assert built == downloaded != set()


def test_a_pools_worker_uploads_before_it_is_ended(machine, own_server):
    program = """
        import multiprocessing
        def work(x): return torch.compile(lambda x: x @ x)(x)
        with multiprocessing.get_context("fork").Pool(1) as pool:
            pool.apply(work, [torch.arange(4.0).view(2, 2)])
    """
    assert machine().run(program).status == 0
    assert (own_server.stats()["entries"], own_server.stats()["misses"]) == (3, 3)


def test_a_local_folder_that_others_can_write_is_not_used(machine):
    shared = machine()
    shared.run(PRODUCT)
    [root] = shared.folder.glob("inductor/compile_cache/v1-*")
    root.chmod(0o777)
    run = shared.run(PRODUCT)
    assert (run.correct, run.events()) == (True, [])
    [warning] = run.warnings
    assert "not private" in warning
