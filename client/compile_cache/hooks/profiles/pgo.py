"""Tells Dynamo's automatic dynamic shapes what varied in a job's earlier attempts."""

import dataclasses
import functools
import re
from types import ModuleType
from typing import Any

import torch

from compile_cache.core.lookup import Lookup
from compile_cache.core.session import Session
from compile_cache.errors import Bypass
from compile_cache.hooks import layers, patching
from compile_cache.profiles.job import JobProfile
from compile_cache.profiles.names import FrameNames
from compile_cache.profiles.profile import KIND, VARIES, Seen, Shape

_FIELDS = Shape.__struct_fields__
# A name with an object's address in it would never match again, and only grow the profile.
_ADDRESS = re.compile(r"\d{12}")


@dataclasses.dataclass
class _State:
    names: FrameNames = dataclasses.field(default_factory=FrameNames)
    profiles: dict[tuple[str, str], JobProfile] = dataclasses.field(default_factory=dict)
    # This holds the profile that Dynamo started with, and a lookup to absorb faults in using it.
    active: tuple[JobProfile, Lookup] | None = None


@functools.cache
def _state(session: Session) -> _State:
    return _State()


def install(module: ModuleType) -> None:
    for name in ("get_code_state", "auto_dynamic", "auto_unset", "InferStride"):
        patching.expect(module, name)
    patching.expect(module.FrameStateSizeEntry, "__init__", "self", *_FIELDS)
    patching.wrap(module, "get_local_code_state", _get_local_code_state)
    patching.wrap(module, "put_local_code_state", _put_local_code_state)
    patching.wrap(module, "update_automatic_dynamic", _update_automatic_dynamic)


def _current() -> _State | None:
    """Returns None if there is no job id, in which case not even the session starts."""
    if not str(torch.compiler.config.job_id or "").strip():
        return None
    session = layers.session_for(KIND)
    return _state(session) if session else None


def _get_local_code_state(original: patching.Original, cache_key: str) -> Any:
    """Reads the job's profile when Dynamo starts with a job id and with caches enabled."""
    from compile_cache.hooks.profiles import job_store

    if (state := _current()) is None or (session := layers.session_for(KIND)) is None:
        return original(cache_key)
    job = str(torch.compiler.config.job_id), str(torch.compiler.config.cache_key_tag or "")
    lookup = Lookup(session, KIND, job[0])
    state.active = None
    with lookup.absorbing():
        check_switches()
        profile = state.profiles.setdefault(job, JobProfile(session, *job))
        profile.begin(functools.partial(job_store.agree, timeout=session.settings.timeout))
        state.active = profile, lookup
        # PyTorch's own file would outlive a reset, and differs from rank to rank.
        return None
    lookup.no_hit()
    return original(cache_key)


def check_switches() -> None:
    config = torch._dynamo.config
    remote = config.automatic_dynamic_remote_pgo
    if not (config.automatic_dynamic_local_pgo if remote is None else remote):
        switch = f"automatic_dynamic_{'local' if remote is None else 'remote'}_pgo"
        raise Bypass(
            "PyTorch's shape profiles are switched off",
            f"Unset TORCH_DYNAMO_{switch.upper()} and torch._dynamo.config.{switch}.",
        )


def _put_local_code_state(original: patching.Original, cache_key: str) -> None:
    """Saves the job's profile after each frame that Dynamo could compile."""
    if (state := _current()) and state.active:
        state.active[0].save()
    original(cache_key)


def _update_automatic_dynamic(
    original: patching.Original, tx: Any, name: str, entry: Any, *args: Any, **kwargs: Any
) -> Any:
    torch._dynamo.pgo.get_code_state()  # starts Dynamo's state, and so ours
    is_wanted = (
        torch._dynamo.config.automatic_dynamic_shapes
        and not torch.compiler.config.force_disable_caches
    )
    if is_wanted and (state := _current()) and state.active and not _ADDRESS.search(name):
        profile, lookup = state.active
        with lookup.absorbing():
            shape = Shape(*(_as_seen(getattr(entry, field)) for field in _FIELDS))
            joined = profile.observe(_frame_name(state.names, tx), name, shape)
            if joined != shape:
                widened = {f: _widened(getattr(entry, f), getattr(joined, f)) for f in _FIELDS}
                entry = dataclasses.replace(entry, **widened)
    return original(tx, name, entry, *args, **kwargs)


def _frame_name(names: FrameNames, tx: Any) -> str:
    code = tx.f_code
    resumptions = torch._dynamo.resume_execution.ContinueExecutionCache.generated_code_metadata
    if resumed := resumptions.get(code):
        return names.name(resumed.code, tx.closure or (), code.co_firstlineno)
    return names.name(code, tx.closure or (), None)


def _as_seen(value: Any) -> Seen:
    if value is torch._dynamo.pgo.auto_unset:
        return None
    return tuple(map(_as_text, value)) if isinstance(value, tuple) else _as_text(value)


def _as_text(value: Any) -> str:
    pgo = torch._dynamo.pgo
    if value is pgo.auto_dynamic:
        return VARIES
    if isinstance(value, pgo.InferStride):
        return f"S({value.dim})"
    # Dynamo takes 1.0 for 1.
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _widened(value: Any, joined: Seen) -> Any:
    """Makes dynamic what the profile saw vary. That is all a profile does, and is never wrong."""
    if isinstance(value, tuple) and isinstance(joined, tuple):
        return tuple(map(_widened, value, joined))
    return torch._dynamo.pgo.auto_dynamic if joined == VARIES else value
