"""Real compiles that start together, share collectives, or run out of disk."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec import msgpack

from compile_cache.protocol.leases import Claim, Renewal
from tests.client.programs import ONE_KERNEL, PRODUCT
from tests.triton.programs import PLAIN


def together(machines, proxy, kind, *job, **variables):
    """No machine's first claim of that kind reaches the server before all have missed."""
    all_missed = threading.Barrier(len(machines))
    claimants = set()

    def hold_back(request):
        lease = msgpack.decode(request.body, type=Claim).lease
        if lease.ref.kind == kind and len(claimants) < len(machines):
            claimants.add(lease.holder)
            all_missed.wait(300)

    proxy.rules["leases/claim"] = hold_back
    variables |= {"COMPILE_CACHE_URL": proxy.url, "COMPILE_CACHE_TIMEOUT": 600}
    with ThreadPoolExecutor() as pool:
        runs = list(pool.map(lambda machine: machine.run(*job, **variables), machines))
    return sorted(runs, key=lambda run: run.events(kind)[0]["outcome"])


def test_of_two_machines_one_compiles_the_graph_and_its_kernel(machine, proxy):
    machines = [machine(), machine()]
    waiter, holder = together(
        machines, proxy, "fx", ONE_KERNEL, COMPILE_CACHE_NAMESPACE=machine.job
    )
    assert (holder.correct, holder.outcomes("fx", "cpp")) == (True, {"fx miss": 1, "cpp miss": 1})
    assert (waiter.correct, waiter.outcomes("fx", "cpp")) == (True, {"fx hit": 1, "cpp hit": 1})
    assert waiter.events("fx")[0]["waited_seconds"] > holder.events("fx")[0]["waited_seconds"] == 0


def test_a_kernel_is_built_once_even_if_its_graph_is_not_cached(machine, proxy):
    job = f"\n    torch._inductor.config.fx_graph_cache = False{ONE_KERNEL}"
    runs = together([machine(), machine()], proxy, "cpp", job, COMPILE_CACHE_NAMESPACE=machine.job)
    assert [(run.correct, run.outcomes("cpp")) for run in runs] == [
        (True, {"cpp hit": 1}),
        (True, {"cpp miss": 1}),
    ]


def test_a_triton_kernel_is_compiled_once(triton_machine, proxy):
    waiter, holder = together([triton_machine(), triton_machine()], proxy, "triton", PLAIN, 16)
    assert (waiter.report["compiled"], holder.report["compiled"]) == (0, 1)
    assert waiter.report["cubins"] == holder.report["cubins"]


AFTER_A_FAILURE = """
from compile_cache.core import session
from tests.support.waiting import wait_until

try:
    fail()
except Exception as error:
    kept = error  # with its frames, as Inductor keeps the errors of candidates
    wait_until(lambda: not session.current().renewer._holds)
    report()
"""
FAILING_GRAPH = """
def fail():
    torch._inductor.config.cpp.inject_relu_bug_TESTING_ONLY = "compile_error"
    torch.compile(lambda x: x.relu())(torch.ones(8))
"""
FAILING_TRITON = """
import triton, triton.language as tl
from triton.backends.compiler import GPUTarget

@triton.jit
def odd(values):
    tl.arange(0, 3)

def fail():
    source = triton.compiler.ASTSource(odd, {"values": "*fp32"})
    triton.compile(source, target=GPUTarget("cuda", 90, 32))
"""


@pytest.mark.parametrize(
    ("maker", "program", "kinds"),
    [("machine", FAILING_GRAPH, ["cpp", "fx"]), ("triton_machine", FAILING_TRITON, ["triton"])],
    ids=["Inductor", "Triton"],
)
def test_a_compile_that_raises_gives_its_leases_up(request, proxy, maker, program, kinds):
    renewals = []
    proxy.rules["leases/renew"] = lambda it: renewals.append(msgpack.decode(it.body, type=Renewal))
    host = request.getfixturevalue(maker)(forked=True)
    assert host.run(program + AFTER_A_FAILURE, COMPILE_CACHE_URL=proxy.url).correct
    assert sorted(lease.ref.kind for each in renewals for lease in each.abandoned) == kinds


RANKS = """
import faulthandler
import os
from datetime import timedelta

import torch.distributed as dist
from torch.distributed import _functional_collectives as collectives

import compile_cache
from compile_cache.hooks import collective_timeout

dist.init_process_group("gloo", timeout=timedelta(seconds=480))
rank = dist.get_rank()
faulthandler.dump_traceback_later(450)  # a hang would otherwise show only the rank that times out

def loss(x):
    return collectives.all_reduce(x.detach(), "sum", dist.group.WORLD) @ x

def step(namespace):
    compile_cache.enable(os.environ["COMPILE_CACHE_URL"], namespace=namespace)
    torch._dynamo.reset()
    x = torch.eye(2, requires_grad=True)
    result = torch.compile(loss)(x)
    assert torch.equal(result, 2 * torch.eye(2))
    dist.barrier()
    return [event.outcome for event in compile_cache.stats().events if event.kind == "fx"]

ours = os.environ["COMPILE_CACHE_JOB"]
independent = step(ours)
torch._functorch.config._sync_decision_cross_ranks = True
# The second time, rank 0 finds what it left and rank 1 an empty cache.
in_step = step(ours) + step(ours + "-empty" * rank)
everyone = [None, None]
dist.all_gather_object(everyone, [independent, in_step, collective_timeout.max_wait()])
if rank == 0:
    report(everyone=sorted(everyone))
dist.destroy_process_group()
"""


def test_ranks_share_a_compile_unless_they_compile_in_step(machine):
    host = machine(forked=False)
    launch = ["--nproc-per-node", "2", "--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0"]
    launch += ["--local-addr", "127.0.0.1", host.script(RANKS)]
    run = host.python("-m", "torch.distributed.run", *launch)
    assert run.report["everyone"] == [
        [["hit"], ["bypass", "bypass"], 240.0],
        [["miss"], ["bypass", "bypass"], 240.0],
    ]


# Only the client's writes fail: PyTorch alone cannot compile on a full disk.
FULL_DISK = """
    import os, types
    from compile_cache.core import local

    def on_a_full_disk(*how):
        descriptor = os.open(*how)
        os.dup2(os.open("/dev/full", os.O_WRONLY), descriptor)
        return descriptor

    local.os = types.SimpleNamespace(**vars(os) | {"open": on_a_full_disk})
"""


def test_a_full_disk_costs_stores_and_nothing_else(machine):
    cold = machine().run(FULL_DISK + PRODUCT)
    failures = {"fx store_failure": 1, "aot store_failure": 1}
    assert (cold.correct, cold.graphs) == (True, {"aot miss": 1, "fx miss": 1} | failures)
    [warning] = cold.warnings
    assert "No space left" in warning
    machine().run(PRODUCT)
    full = machine()
    fresh = full.run(FULL_DISK + PRODUCT)
    assert (fresh.correct, fresh.graphs) == (True, {"aot hit": 1, "fx hit": 1})
    assert [path for path in full.folder.rglob("v1-*/*/*/**/*") if path.is_file()] == []
