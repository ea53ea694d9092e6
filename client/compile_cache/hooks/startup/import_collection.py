"""Makes garbage collections rare while torch and Dynamo are imported, as those leave no garbage.

The collector is not turned off, since nothing would turn it on again if the import were to fail.
"""

import gc
from types import ModuleType

# Each import is known to have begun once this early part of it has finished.
_STARTS = ("torch.version", "torch._dynamo.config")
_RARELY = 1_000_000

_usual: list[int] = []


def install(module: ModuleType) -> None:
    young, *older = gc.get_threshold()
    if module.__name__ in _STARTS:
        if young and not _usual:
            _usual.append(young)
            gc.set_threshold(_RARELY, *older)
    elif _usual:
        usual = _usual.pop()
        if young == _RARELY:  # else the job has set its own
            gc.set_threshold(usual, *older)
