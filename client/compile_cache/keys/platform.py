"""Makes the key parts that two machines must share to load each other's native code."""

import functools
import os
import platform
import re
import subprocess
import sys
import sysconfig
from itertools import takewhile
from pathlib import Path

from compile_cache.keys.key import opaque
from compile_cache.protocol.parts import Parts

# These flags describe the kernel, the hypervisor or the microcode, and so differ between hosts of
# one model. A flag that is not listed stays in the key.
_NOT_INSTRUCTIONS = re.compile(
    r"hypervisor|ht|pti|ibrs.*|ibpb.*|stibp|.*ssbd|md_clear|flush_l1d|arch_capabilities|arch_perfmon"
    r"|.*tsc.*|xtopology|cpuid.*|extd_apicid|.*apic|amd_dcm|aperfmperf|rapl|monitor|vmx|svm.*|smx"
    r"|ept.*|vpid|vnmi|flexpriority|tpr_shadow|npt|nrip_save|invpcid.*|pcid|hwp.*|ida|arat|pln|pts"
    r"|dtherm|epb|cqm.*|cat_l\d|cdp_l\d|mba|rdt_a|perfctr.*|topoext|osvw|cmp_legacy|vmmcall|evtstrm"
)


@functools.cache
def python_parts() -> Parts:
    """Describes the interpreter, on which pickles and extension modules depend."""
    abi = sysconfig.get_config_var("SOABI") or sys.implementation.cache_tag
    return {"the Python ABI": str(abi)}


def cpu_features(cpuinfo: str) -> str:
    listed = re.search(r"^(?:flags|features|isa|cpu)\s*:(.*)$", cpuinfo, re.I | re.M)
    if listed is None:
        raise OSError("the CPU's features are not in /proc/cpuinfo")
    return " ".join(sorted(f for f in listed[1].split() if not _NOT_INSTRUCTIONS.fullmatch(f)))


@functools.cache
def compiler_name(compiler: str) -> str:
    banner = subprocess.run(
        [compiler, "--version"],
        env=os.environ | {"LC_ALL": "C"},
        capture_output=True,
        text=True,
        check=True,
    ).stdout
    # GCC's banner starts with the name that it was called by.
    return re.sub(r"^\S+ (?=\()", "", banner.partition("\n")[0])


def first_core() -> str:
    """Reads only that far in /proc/cpuinfo, as the rest is slow to read on a large host."""
    with Path("/proc/cpuinfo").open() as file:
        return "".join(takewhile(str.strip, file))


@functools.cache
def extension_parts() -> Parts:
    """Describes what a host needs to load a Python extension that another has built."""
    libc = " ".join(platform.libc_ver())
    return python_parts() | {"the CPU architecture": platform.machine(), "the C library": libc}


@functools.cache
def native_code_parts(compiler: str) -> Parts:
    """Describes all that `compiler -march=native` depends on, beyond its command line."""
    return extension_parts() | {
        "the CPU's feature set": opaque(cpu_features(first_core())),
        "the C++ compiler": compiler_name(compiler),
    }
