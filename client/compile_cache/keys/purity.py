"""Tells which toolchain and standard library functions give the same result on any machine."""

import sys

_PURE_STANDARD_MODULES = frozenset(
    "abc argparse array ast bisect builtins cmath collections contextlib contextvars copy copyreg"
    " dataclasses enum fractions functools hashlib heapq inspect itertools json logging"
    " math numbers operator re reprlib statistics string struct textwrap threading thread traceback"
    " types typing warnings weakref".split()
)
_IMPURE = {
    "builtins": {"open", "input", "eval", "exec", "globals", "__import__"},
    "numpy": {"load", "loadtxt", "genfromtxt", "fromfile", "memmap"},
    "torch": {"load", "from_file", "initial_seed", "seed"},
}


def is_pure(module: str, name: str) -> bool:
    """Returns False for a function that reads files, clocks, randomness or the like."""
    package = module.partition(".")[0]
    if package in sys.stdlib_module_names and package.lstrip("_") not in _PURE_STANDARD_MODULES:
        return False
    return name not in _IMPURE.get(package, ()) and not module.startswith("numpy.random")
