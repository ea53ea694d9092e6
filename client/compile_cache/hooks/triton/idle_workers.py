"""Kills Inductor's compile workers if the job ends before they have started, as after a hit.

In torch 2.11 to 2.16, SubprocPool.shutdown waits for them to import PyTorch. They can then hang for
five minutes on Python 3.12.1, which refuses the thread that they start while they exit
(https://github.com/python/cpython/issues/113964).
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

        # The kill comes after PyTorch tells the pool to stop, or it would warn of an unclean exit.
        process.wait = end_and_wait
    return original(self, *args, **kwargs)
