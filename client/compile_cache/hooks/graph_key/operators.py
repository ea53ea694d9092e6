"""Names operators, and tells PyTorch's own from custom ones."""

import re
from pathlib import Path
from typing import Any

import torch

from compile_cache.hooks.graph_key import operator_registry

# These are defined in PyTorch's C++, or before any hook can see them.
_NATIVE_NAMESPACES = frozenset(
    "aten prim prims rngprims c10d _c10d_functional _c10d_functional_autograd _dtensor fsdp"
    " symm_mem inductor mkl mkldnn mkldnn_prepacked onednn quantized _quantized sparse"
    " profiler _".split()
)
_REGISTRATION = re.compile(r"^(\w+)(?:\[alias\])?: registered at (.*?):\d+", re.M)


def is_operator(value: Any) -> bool:
    return isinstance(value, torch._ops.OpOverload | torch._ops.OpOverloadPacket)


def name_of(operator: Any) -> str:
    """Returns the name that all of an operator's overloads share, such as `mylib::rope`."""
    return str(getattr(operator, "_overloadpacket", operator)._qualified_op_name)


def overloads_of(name: str) -> list[Any]:
    namespace, _, short = name.partition("::")
    packet = getattr(getattr(torch.ops, namespace), short, None)
    return [getattr(packet, overload) for overload in sorted(packet.overloads())] if packet else []


def definition_of(name: str) -> Any:
    """Returns the operator's CustomOpDef, if torch.library.custom_op made it."""
    return torch._library.custom_ops.OPDEFS.get(name)


def registrations(overload_name: str) -> dict[str, str]:
    """Returns the file that registered each kernel, by dispatch key. "debug" has the schema's."""
    return dict(_REGISTRATION.findall(torch._C._dispatch_dump(overload_name)))


def is_pytorch_file(file: str) -> bool:
    """Tells whether the file is PyTorch's, other than torch.library, which acts for its callers."""
    root = Path(torch.__file__).parent
    path = Path(file)
    return path.is_relative_to(root) and not path.relative_to(root).parts[0].endswith(
        ("library", "library.py", "_custom_op")
    )


def is_custom(name: str) -> bool:
    if name in operator_registry.defined_by_user:
        return True
    if name.partition("::")[0] in _NATIVE_NAMESPACES:
        return False
    if definition := definition_of(name):
        return not str(getattr(definition._init_fn, "__module__", "")).startswith("torch.")
    files = [registrations(overload.name()).get("debug", "") for overload in overloads_of(name)]
    return not files or not all(map(is_pytorch_file, files))
