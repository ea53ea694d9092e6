"""Turns the client on when COMPILE_CACHE_URL is set.

Called by a .pth file as Python starts, and again by `import torch`, which covers
`pip install --target` and a variable that the script sets itself. It stands outside the package
so that a job without the variable imports none of it.
"""

import os
import sys


def activate() -> None:
    if not os.environ.get("COMPILE_CACHE_URL", "").strip():
        return
    try:
        from compile_cache.hooks import install

        install()
    except Exception as error:  # anything raised here would break `import torch`
        print(f"compile-cache: off, because it could not start: {error!r}", file=sys.stderr)
