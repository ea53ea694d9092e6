"""Ends Inductor's compile workers at once if the job is over before they have started.

After a hit that is common. The job would wait for them to import PyTorch, and on Python 3.12.1 they
can then hang for five minutes, as they start a thread while they exit.
"""

from types import ModuleType
from typing import Any

from compile_cache.core import session
from compile_cache.hooks import patching


def install(module: ModuleType) -> None:
    if "_ready_future" not in vars(module.AsyncCompile):
        raise patching.SeamChanged("AsyncCompile tells in another way that its workers are ready")
    patching.wrap(module.SubprocPool, "shutdown", _shutdown)


def _shutdown(original: patching.Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    from torch._inductor.async_compile import AsyncCompile

    ready = AsyncCompile._ready_future
    if session.started() and ready is not None and not ready.done():
        process, wait = self.process, self.process.wait

        def end_and_wait(*args: Any, **kwargs: Any) -> Any:
            process.kill()
            return wait(*args, **kwargs)

        # Only once PyTorch has told the pool to stop, or it would warn of an unclean exit.
        process.wait = end_and_wait
    return original(self, *args, **kwargs)
