"""With the object store 120 ms away and a job's default settings, nothing is lost."""

from concurrent.futures import ThreadPoolExecutor

from tests.fleet.support import Job

KERNELS, CHOICES = 200, 50


def test_a_cold_run_stores_everything_and_its_waiting_ranks_hit(start, proxy, redis_url, tmp_path):
    server = start(*proxy.s3.serve_args(redis_url))
    proxy.latency_seconds = 0.12
    holder, *waiters = (
        Job({"COMPILE_CACHE_URL": server.url, "COMPILE_CACHE_LOCAL_DIR": str(tmp_path / str(rank))})
        for rank in range(3)
    )
    graph, _ = holder.claim("graph")

    def wait_and_load(waiter):
        found = [waiter.claim("graph")[1]]
        return found + [waiter.get(f"kernel {n}", "triton") for n in range(KERNELS)]

    with ThreadPoolExecutor() as pool:
        loaded = pool.map(wait_and_load, waiters)
        kernels = [holder.compile(f"kernel {n}", kind="triton") for n in range(KERNELS)]
        holder.store(graph, needs=kernels)
        for number in range(CHOICES):
            choice = holder.lookup(f"choice {number}", "autotune")
            assert holder.load(choice) is None
            choice.agree({"content": b"%d" % number}, 1.0)
        total = 1 + KERNELS + CHOICES
        assert holder.end() == {"misses": total, "stores": total}
        assert [None in found for found in loaded] == [False, False]
    assert [waiter.end() for waiter in waiters] == [{"hits": 1 + KERNELS}] * 2
    assert server.stats()["entries"] == total
