"""Loads Triton's real `cuda_utils`, and a launcher where Triton still builds those."""

import sys

from triton.backends.nvidia import driver

from tests.support.report import report

works = callable(driver.CudaUtils().load_binary)
if hasattr(driver, "make_launcher"):
    source = driver.make_launcher({}, {"values": "*fp32"}, None)
    places = driver.library_dirs(), driver.include_dirs, driver.libraries
    works &= callable(driver.compile_module_from_src(source, "__triton_launcher", *places).launch)
report(works, imported_torch="torch" in sys.modules)
