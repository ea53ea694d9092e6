"""Fingerprints PyTorch's own kinds of value: tensors, symbols, operators and meshes."""

import ctypes
import dataclasses
import itertools
import sys
import types
from typing import Any

import torch

from compile_cache.errors import Bypass, Unfingerprintable
from compile_cache.hooks import remedies
from compile_cache.hooks.graph_key import (
    compiled_autograd,
    compiler_tables,
    frameworks,
    graph_code,
    home_gpu,
    operators,
    process_groups,
)
from compile_cache.keys import libraries
from compile_cache.keys.bytecode import read_code
from compile_cache.keys.fingerprint import fingerprint
from compile_cache.keys.instrumented import code_of
from compile_cache.keys.key import opaque
from compile_cache.keys.ownership import (
    cell_values,
    is_fixed_function,
    is_torch_module,
    user_code_within,
)
from compile_cache.protocol.limits import MIB
from compile_cache.protocol.parts import Parts

MAX_CONSTANT_BYTES = 16 * MIB

_FOR_OWN_CODE = (
    "Pass what it needs as a tensor or a plain value, or move it into a torch.library.custom_op, "
    "whose body is not traced."
)
_BY_NAME = ("dtype", "device", "layout", "memory_format", "qscheme")
# These are the source and the options of triton.jit, triton.autotune and triton.heuristics.
_KERNEL_SETTINGS = (
    "src do_not_specialize do_not_specialize_on_alignment debug noinline configs keys values"
    " reset_to_zero restore_value early_config_prune perf_model configs_top_k num_warmups num_reps"
    " use_cuda_graph user_defined_pre_hook user_defined_post_hook".split()
)


def is_triton_kernel(value: Any) -> bool:
    is_tritons = str(type(value).__module__).startswith("triton.")
    return is_tritons and (hasattr(value, "arg_names") or hasattr(value, "raw_src"))


class Describer:
    """Fingerprints the values of one key, and notes what it meets among them."""

    def __init__(
        self, *, before_tracing: bool, decompositions: Any = None, gpu: int | None = None
    ) -> None:
        # This is True for AOTAutograd's key, and False for Inductor's, whose graph is traced.
        self.before_tracing = before_tracing
        self.decompositions = decompositions
        self.operators: set[str] = set()
        # The home GPU is spelt without its index; see home_gpu.py.
        self.gpu = gpu
        self.met_gpus: set[int] = set()
        self.may_tell_gpus = False
        self.met_cpu = False
        self.met_user_code = False
        self.met_groups = False
        # This maps each tensor that the graph holds, but takes as an input, to its position.
        self.lifted: dict[int, int] = {}
        # Symbols are renamed only for AOTAutograd, since Inductor's entries refer to them by name.
        self._symbols: dict[Any, Any] = {}
        # The key only outlines these changes to the compiler, since they count only if they run.
        self.watched: dict[str, Any] = {}
        self._digests: dict[str, str] = {}
        self._classes: dict[type, tuple[str, Parts]] = {}
        self._constant_bytes = 0
        self._runs_later = False
        self._tables = {id(rules): table.noun for table, rules in compiler_tables.tables()}

    def part(
        self, subject: str, value: Any, *, lenient: bool = False, runs_later: bool = False
    ) -> Parts:
        """Fingerprints a value. `runs_later` marks code that only the compiled graph calls."""
        self._runs_later = runs_later
        try:
            digest = fingerprint(value, self.stand_in, lenient=lenient or runs_later)
        except Unfingerprintable as error:
            raise remedies.unkeyable(subject, error, _FOR_OWN_CODE) from None
        return self._named(subject, digest)

    def outline(self, subject: str, value: Any) -> Parts:
        """Covers the user's functions by their own code, and not by what they read."""

        def stand_in(held: Any) -> Any:
            is_users = type(held) is types.FunctionType and not is_fixed_function(held)
            return _own_code(held) if is_users else self.stand_in(held)

        return self._named(subject, fingerprint(value, stand_in, lenient=True))

    def _named(self, subject: str, digest: str) -> Parts:
        return {subject + self._suffix(subject, digest): digest}

    def _suffix(self, subject: str, digest: str) -> str:
        """Returns a suffix that keeps two different values with one subject apart."""
        suffixes = itertools.chain([""], (f" ({n})" for n in itertools.count(2)))
        return next(s for s in suffixes if self._digests.setdefault(subject + s, digest) == digest)

    def class_part(self, kind: type) -> tuple[str, Parts]:
        """Returns a label that tells the class from others of its name, and its key part."""
        if kind not in self._classes:
            subject = f"the code or state of {kind.__module__}.{kind.__qualname__}"
            part = self.part(subject, kind)
            self._classes[kind] = kind.__qualname__ + self._suffix(subject, *part.values()), part
        return self._classes[kind]

    def symbolic(self, value: Any) -> str:
        """Spells a size with its symbols named by their order, and not after variables."""
        if not isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool):
            return str(value)
        return self.spelt(value.node.expr)

    def spelt(self, expression: Any) -> str:
        if not self.before_tracing:
            return str(expression)
        for symbol in sorted(expression.free_symbols - self._symbols.keys(), key=str):
            name = symbol.name.rstrip("0123456789") + str(len(self._symbols))
            self._symbols[symbol] = type(symbol)(name, **symbol.assumptions0)
        return str(expression.xreplace(self._symbols))

    def stand_in(self, value: Any) -> Any:
        kind = type(value)
        if self._runs_later and (named := _by_library(value)):
            return named
        if kind is types.FunctionType:
            return self._function(value)
        if issubclass(kind, torch.Tensor):
            return self._tensor(value)
        if id(value) in self._tables:
            return self._tables[id(value)]
        module = str(kind.__module__)
        if is_triton_kernel(value):
            return "triton", value.fn, [getattr(value, name, None) for name in _KERNEL_SETTINGS]
        if not is_torch_module(module):
            return (kind,) if frameworks.is_own_pass(value) else NotImplemented
        if module == "torch" and kind.__name__ in _BY_NAME:
            self.met_cpu |= str(value) == "cpu"
            return self.device(value) if kind is torch.device else str(value)
        if hasattr(kind, "__members__") and hasattr(value, "name"):
            return kind.__name__, value.name
        return self._torch_object(value)

    def _function(self, function: types.FunctionType) -> Any:
        if (prologue := compiled_autograd.describe_generated(function)) is not None:
            return prologue
        if not is_fixed_function(function):
            self.met_user_code = True
            if torch.cuda.is_initialized() and not self._runs_later:
                is_unread = libraries.is_vouched_for(libraries.package_of(function))
                self.may_tell_gpus |= is_unread or home_gpu.may_be_told_by(code_of(function))
        elif inner := getattr(function, "_torchdynamo_orig_callable", None):
            return "under Dynamo", inner
        elif function.__qualname__ == "_check_pystubs_once.<locals>.inner":
            return "checked once", cell_values(function)["func"]  # without whether it has been
        elif function.__module__ == "torch.distributed.distributed_c10d":
            self.met_groups = True
            return function.__name__, process_groups.rank_and_world_size()
        return NotImplemented

    def _torch_object(self, value: Any) -> Any:
        if isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool):
            return self.symbolic(value)
        if isinstance(value, torch._library.custom_ops.CustomOpDef):
            value = value._opoverload
        if operators.is_operator(value):
            if operators.is_custom(name := operators.name_of(value)):
                self.operators.add(name)
            return str(value)
        if isinstance(value, torch._guards.Source):  # in a closure that Dynamo made
            return "a variable's name"
        if isinstance(value, torch._ops.HigherOrderOperator):
            return value.name()
        value = process_groups.unfaked(value)
        if isinstance(value, torch._library.fake_class_registry.FakeScriptObject):
            return "opaque", value.script_class_name, value.real_obj
        if isinstance(value, torch.fx.GraphModule):
            return graph_code.outline(value)
        if (described := compiled_autograd.describe(value)) is not None:
            return described
        matcher = sys.modules.get("torch._inductor.pattern_matcher")
        if matcher and isinstance(value, matcher.PatternEntry):
            # The example inputs in its closures are left out, as they are often uninitialised.
            return value.pattern, [user_code_within(field) for field in vars(value).values()]
        if process_groups.is_mesh_or_group(type(value)):
            self.met_groups = True
            return repr(process_groups.describe(value))
        if process_groups.is_part_of_a_spec(value):
            # Whether two are one object depends on what DTensor has cached.
            return fingerprint(
                value, lambda it: NotImplemented if it is value else self.stand_in(it)
            )
        return NotImplemented

    def device(self, device: torch.device) -> str:
        if device.type == "cuda" and device.index is not None:
            self.met_gpus.add(device.index)
        return home_gpu.spell(device, self.gpu)

    def note_device(self, tensor: Any) -> None:
        self.device(tensor.device)
        # A GPU's graph takes a float that varies as a CPU scalar. Any C++ for it is noticed later.
        self.met_cpu |= tensor.device.type == "cpu" and tensor.dim() > 0

    def metadata(self, tensor: Any) -> dict[str, Any]:
        self.note_device(tensor)
        if tensor.is_mkldnn:  # has no strides to ask for
            return {"shape": tuple(tensor.shape), "dtype": tensor.dtype, "layout": tensor.layout}
        found = torch._inductor.codecache.extract_tensor_metadata_for_cache_key(tensor)
        fields = {field.name: getattr(found, field.name) for field in dataclasses.fields(found)}
        return fields | {"device": self.device(tensor.device)}

    def _tensor(self, tensor: Any) -> Any:
        if id(tensor) in self.lifted:
            return "input", self.lifted[id(tensor)]
        if torch.utils._python_dispatch.is_traceable_wrapper_subclass(tensor):
            names, context = tensor.__tensor_flatten__()
            inner = [(name, getattr(tensor, name)) for name in names]
            return type(tensor), self.metadata(tensor), context, inner
        if self._runs_later or tensor.is_meta or isinstance(tensor, torch._subclasses.FakeTensor):
            return self.metadata(tensor)
        attached = {name: value for name, value in vars(tensor).items() if name[0] != "_"}
        described = type(tensor), self.metadata(tensor), attached
        return described, self._contents(tensor), tensor.is_pinned()

    def _contents(self, tensor: Any) -> str:
        if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_nested:
            raise Unfingerprintable("a tensor that is not dense")
        size = tensor.numel() * tensor.element_size()
        self._constant_bytes += size
        if self._constant_bytes > MAX_CONSTANT_BYTES:
            raise constants_too_large()
        with torch.utils._python_dispatch._disable_current_modes(), torch._C.DisableTorchFunction():
            dense = tensor.detach().resolve_conj().resolve_neg().cpu().contiguous()
            return opaque(ctypes.string_at(dense.data_ptr(), size))


def _own_code(function: types.FunctionType) -> str:
    return fingerprint(read_code(code_of(function)).meaning, lenient=True)


def _by_library(value: Any) -> Any:
    """Describes code that no compile reads by its installed library's version, if it has one.

    Any other class counts by its methods, without the tables that libraries such as pydantic add.
    """
    is_class = issubclass(type(value), type)
    if not (is_class or type(value) in (types.FunctionType, types.ModuleType)):
        return None
    if not (package := libraries.package_of(value)):
        return None
    if libraries.is_installed(package):
        return package, libraries.version_of(package), vars(value).get("__name__") or value.__name__
    if not is_class:
        return None
    own = [
        (name, held)
        for name, held in vars(value).items()
        if name[:1] != "_" or (callable(held) and not name.startswith("__annotate"))
    ]
    return value.__qualname__, value.__bases__, own


def constants_too_large() -> Bypass:
    return Bypass(
        f"more than {MAX_CONSTANT_BYTES // MIB} MiB of tensors are baked into the graph",
        "Pass large tensors as inputs, or register them as buffers.",
    )
