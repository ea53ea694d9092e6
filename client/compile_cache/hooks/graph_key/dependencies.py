"""Records what a compile turns out to depend on beyond its key, for readers to check.

A dependency has a name that manifests store, such as "operator mylib::rope", and parts.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from compile_cache.core.stats import StatsRecorder
from compile_cache.errors import Bypass, without_frames
from compile_cache.hooks import toolchain
from compile_cache.hooks.graph_key import (
    attention_order,
    change_reach,
    collectives,
    compiler_changes,
    home_gpu,
    operator_rules,
    process_groups,
)
from compile_cache.hooks.graph_key.key import GraphKey
from compile_cache.hooks.graph_key.values import Describer
from compile_cache.protocol.parts import Parts

HOST = "host"
SHARED_STORAGE = "shared storage"
# An entry has this dependency if its code cannot be rebound to other names.
GROUP_NAMES = "process-group names"
# And it has this one if it cannot be rebound to another GPU.
GPU_INDEX = "GPU index"


def resolve(key: GraphKey, name: str) -> Parts:
    """Returns a dependency's parts as they are in this process."""
    kind, _, subject = name.partition(" ")
    if name == HOST:
        return toolchain.host_parts()
    if name in attention_order.NAMES:
        return attention_order.resolve(name)
    if name == SHARED_STORAGE:
        return key.shared_storage
    if name == GROUP_NAMES:
        return process_groups.name_parts(key.groups)
    if name == GPU_INDEX:
        return home_gpu.parts(key.gpu)
    if kind == "group":
        return process_groups.group_parts(subject) | collectives.rank_parts([subject])
    describer = Describer(before_tracing=key.before_tracing, decompositions=key.decompositions)
    if kind == "operator":
        describer.operators.add(subject)
        found = operator_rules.reached_parts(describer)
    elif kind == "change":
        found = compiler_changes.whole_parts(subject, describer)
    else:
        raise LookupError(f"this client cannot check the dependency {name!r}")
    return found | home_gpu.parts(key.gpu) if describer.may_tell_gpus else found


class Dependencies:
    """Collects the dependencies of one compile."""

    def __init__(self, key: GraphKey, recorder: StatsRecorder) -> None:
        self.found: dict[str, Parts] = {}
        # If a dependency could not be described, this says why, and the result is not stored.
        self.failure: Exception | None = None
        self.operators: set[int] = set()  # the ids of the operators that the compile has called
        self._key = key
        self._recorder = recorder
        self._watch = change_reach.Watch()

    def __contains__(self, name: str) -> bool:
        return name in self._key.covered or name in self.found

    @property
    def on_placement(self) -> list[str]:
        """Names a dependency for each process group that the compile uses, and any on its GPU."""
        found = [name for name in self.found if name.startswith(("group ", GPU_INDEX))]
        return [f"group {name}" for name in self._key.groups] + found

    def add(self, name: str) -> None:
        if name not in self:
            self.found[name] = resolve(self._key, name)

    def record(self, name: str, *, unless_unkeyable: bool = False) -> None:
        """Adds a dependency but never raises, as it runs in the middle of the job's compile."""
        if name in self:
            return
        self.found[name] = {}  # resolving it may reach it again
        with self._recorder.timing("client_seconds"):
            try:
                self.found[name] = resolve(self._key, name)
            except Exception as error:
                if unless_unkeyable and isinstance(error, Bypass):
                    del self.found[name]
                else:
                    self.failure = without_frames(error)

    def start_watching(self) -> None:
        """Records each change to the compiler that the key only outlines, if it runs."""

        def on_run(subject: str, is_certain: bool) -> None:
            self.record(f"change {subject}", unless_unkeyable=not is_certain)

        self._watch.start(self._key.watched, on_run)

    def stop_watching(self) -> None:
        self._watch.stop()

    @contextmanager
    def watching(self) -> Iterator[None]:
        try:
            self.start_watching()
            yield
        finally:
            self.stop_watching()
