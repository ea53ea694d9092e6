"""Lets Inductor's compile workers use the job's cache."""

import functools
from types import ModuleType
from typing import Any, NamedTuple

from compile_cache import hooks
from compile_cache.core import session, worker
from compile_cache.hooks import cache_switches, collective_timeout, compiling, patching

_TASK = "_worker_compile_triton"


def install(module: ModuleType) -> None:
    patching.replace(module, _TASK, _Task(patching.expect(module, _TASK, "load_kernel")))


class _Task:
    """Wraps the function that Inductor sends to a worker. Pickling it adds the job's context."""

    def __init__(self, compile_kernel: patching.Original) -> None:
        self.__wrapped__ = compile_kernel

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.__wrapped__(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        context = None
        if (job := session.current()) and not cache_switches.pytorch_caches_are_off():
            loading = compiling.is_loading_for(job)
            max_wait = job.leases.allowance(collective_timeout.max_wait())
            context = worker.WorkerContext(job.settings, job.budget.left <= 0, loading, max_wait)
            job.uploader.watch_outbox()
        return functools.partial, (_run_in_worker, self.__wrapped__, context)


def _run_in_worker(
    compile_kernel: patching.Original, context: worker.WorkerContext | None, *args: Any, **kw: Any
) -> Any:
    hooks.install()  # the pool may be older than the job's call to enable()
    its_session = worker.begin_task(context)
    result = compile_kernel(*args, **kw)
    return _Reply(result, its_session.report()) if its_session else result


class _Reply(NamedTuple):
    """Unpickles as the bare result and delivers the report then, as not all results are read."""

    result: Any
    report: worker.WorkerReport

    def __reduce__(self) -> tuple[Any, ...]:
        return _deliver, tuple(self)


def _deliver(result: Any, report: worker.WorkerReport) -> Any:
    report.deliver()
    return result
