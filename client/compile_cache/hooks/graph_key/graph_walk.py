"""Makes key parts for a graph's operations, and for the constants and user code among them."""

import types
from collections import Counter
from typing import Any

import torch

from compile_cache.hooks.graph_key import constants, graph_code, home_gpu, process_groups
from compile_cache.hooks.graph_key.values import Describer
from compile_cache.keys.ownership import holds_user_code
from compile_cache.protocol.parts import Parts

_READS_OFFSETS = ("as_strided", "storage_offset", "reinterpret")


class Walk:
    """Takes out of a graph what deserves a part of its own, so that a miss can name it."""

    def __init__(self, gm: Any, describer: Describer) -> None:
        self.reads_offsets = False
        self.names_a_gpu = False  # in a string, which loading could not tell from a device
        # These name the process groups that the graph's collectives use, in order.
        self.groups: list[str] = []
        self._describer = describer
        self._parts: Parts = {}
        self._frozen: dict[int, str] = {}
        self._subjects: dict[int, tuple[str, Any]] = {}
        self._counts: Counter[str] = Counter()
        self._constants: list[str] = []
        code = describer.part("the graph", self._outline(gm))
        self.parts = code | self._parts
        self.digests = [*code.values(), *self._constants]

    def _outline(self, gm: Any) -> list[Any]:
        outline = [graph_code.outline(gm, self._rewrite)]
        for name, module in gm.named_modules():
            if policy := getattr(module, "meta", {}).get("_checkpoint_context_fn"):
                vouched = hasattr(policy, "cache_hash")
                outline.append(
                    (name, self._apart("the checkpoint policy", policy, lenient=vouched))
                )
            if name.startswith("saved_tensors_hooks"):  # attached, but called by no node
                outline.append((name, graph_code.outline(module, self._rewrite)))
        return outline

    def _rewrite(self, node: Any, target: Any, args: Any, kwargs: Any) -> tuple[Any, Any, Any]:
        self._note_result(node.meta.get("example_value", node.meta.get("val")))
        if self._describer.gpu is not None:
            torch.fx.node.map_aggregate((args, kwargs), self._note_argument)
        if node.op == "get_attr" and isinstance(target, torch.Tensor):
            if id(target) in self._describer.lifted:
                return target, args, kwargs
            if constants.is_loaded_from_graph(target):
                # A hit fetches it by name, and fetches tied weights only once.
                address = id(target) if target.is_mkldnn else target.data_ptr()
                first_name = self._frozen.setdefault(address, node.target)
                return (node.target, first_name, self._describer.metadata(target)), args, kwargs
            return self._apart("constant", target, is_constant=True), args, kwargs
        if node.op in ("call_function", "call_method"):
            name = target if isinstance(target, str) else getattr(target, "__name__", "")
            self.reads_offsets |= any(word in name for word in _READS_OFFSETS)
            if isinstance(target, types.FunctionType | type) and holds_user_code(target):
                vouched = torch._inductor.config.unsafe_marked_cacheable_functions
                lenient = f"{target.__module__}.{name}" in vouched or "user_cache_hash" in node.meta
                return (
                    self._apart(f"the code or state of {name}", target, lenient=lenient),
                    args,
                    kwargs,
                )
            args, kwargs = process_groups.without_names(target, args, kwargs, self.groups)
        return target, args, kwargs

    def _note_argument(self, value: Any) -> None:
        self.names_a_gpu |= type(value) is str and bool(home_gpu.IN_TEXT.search(value))

    def _note_result(self, value: Any) -> None:
        if isinstance(value, torch.Tensor):
            self._describer.note_device(value)
            if not isinstance(value, torch._subclasses.FakeTensor):
                self._parts |= self._describer.class_part(type(value))[1]

    def _apart(
        self, noun: str, value: Any, *, is_constant: bool = False, lenient: bool = False
    ) -> str:
        if id(value) not in self._subjects:
            count, self._counts[noun] = self._counts[noun], self._counts[noun] + 1
            subject = f"{noun} {count}" if is_constant or count else noun
            self._subjects[id(value)] = subject, value
            self._parts |= (part := self._describer.part(subject, value, lenient=lenient))
            self._constants += part.values() if is_constant else ()
        return self._subjects[id(value)][0]
