"""Lets Inductor's compile workers use the job's cache."""

from types import ModuleType
from typing import Any

from compile_cache import hooks, session, worker
from compile_cache.hooks import cache_switches, collective_timeout, seams, triton_switches

_TASK = "_worker_compile_triton"


def install(module: ModuleType) -> None:
    seams.replace(module, _TASK, _Task(seams.expect(module, _TASK, "load_kernel")))


class _Task:
    """The function that Inductor sends to a worker. Being pickled is its cue to pack a briefing."""

    def __init__(self, compile_kernel: seams.Original) -> None:
        self.__wrapped__ = compile_kernel

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.__wrapped__(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        briefing = None
        if (job := session.current()) and not cache_switches.pytorch_caches_are_off():
            loading = triton_switches.is_loading_graph(job)
            max_wait = job.leases.allowance(collective_timeout.max_wait())
            briefing = worker.Briefing(job.settings, job.patience.left <= 0, loading, max_wait)
            job.uploader.watch_outbox()
        return _TaskInWorker, (self.__wrapped__, briefing)


class _TaskInWorker:
    def __init__(self, compile_kernel: seams.Original, briefing: worker.Briefing | None) -> None:
        self._compile_kernel = compile_kernel
        self._briefing = briefing

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        hooks.install()  # the pool may be older than the job's call to enable()
        assistant = worker.begin_task(self._briefing)
        result = self._compile_kernel(*args, **kwargs)
        return _Reply(result, assistant.debrief()) if assistant else result


class _Reply:
    """Arrives in the job as the bare result."""

    def __init__(self, result: Any, debriefing: worker.Debriefing) -> None:
        self._contents = result, debriefing

    def __reduce__(self) -> tuple[Any, ...]:
        return _result_alone, self._contents


def _result_alone(result: Any, delivered: None) -> Any:
    return result
