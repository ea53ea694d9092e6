"""Lets Inductor's compile workers use the job's cache."""

from types import ModuleType
from typing import Any

from compile_cache import hooks
from compile_cache.core import session, worker
from compile_cache.hooks import cache_switches, collective_timeout, compiling, patching

_TASK = "_worker_compile_triton"


def install(module: ModuleType) -> None:
    patching.replace(module, _TASK, _Task(patching.expect(module, _TASK, "load_kernel")))


class _Task:
    """The function that Inductor sends to a worker. Being pickled is its cue to pack a context."""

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
        return _TaskInWorker, (self.__wrapped__, context)


class _TaskInWorker:
    def __init__(
        self, compile_kernel: patching.Original, context: worker.WorkerContext | None
    ) -> None:
        self._compile_kernel = compile_kernel
        self._context = context

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        hooks.install()  # the pool may be older than the job's call to enable()
        assistant = worker.begin_task(self._context)
        result = self._compile_kernel(*args, **kwargs)
        return _Reply(result, assistant.report()) if assistant else result


class _Reply:
    """Arrives in the job as the bare result."""

    def __init__(self, result: Any, report: worker.WorkerReport) -> None:
        self._contents = result, report

    def __reduce__(self) -> tuple[Any, ...]:
        return _result_alone, self._contents


def _result_alone(result: Any, delivered: None) -> Any:
    return result
