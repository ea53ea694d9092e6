"""Small jobs that several tests run."""

from importlib.metadata import version

import pytest
from packaging.version import Version

needs_lazy_backward = pytest.mark.skipif(
    Version(version("torch")).release < (2, 13),
    reason="before torch 2.13, a job that hit cannot compile a backward of its own",
)

# No C++ at all, so it is the quickest real compile.
PRODUCT = """
    x = torch.arange(4.0).view(2, 2)
    report(torch.equal(torch.compile(lambda x: x @ x)(x), x @ x))
"""

ONE_KERNEL = """
    x = torch.arange(8.0)
    report(torch.equal(torch.compile(lambda x: x * 2 + 1)(x), x * 2 + 1))
"""

COLD = {"aot miss": 1, "fx miss": 1}
FRESH = {"aot hit": 1, "fx hit": 1}
WARM = {"aot local hit": 1, "fx local hit": 1}
