"""The boundary and the undoing of patches, on made-up hooks."""

import gc
import inspect
import signal
import sys
import types
import weakref

import pytest

from compile_cache.core import faults, session
from compile_cache.errors import Bypass, DamagedEntry
from compile_cache.hooks import boundary, patching, registry


@pytest.fixture(autouse=True)
def _own_state(monkeypatch):
    monkeypatch.setattr(registry, "broken", {})
    monkeypatch.setattr(registry, "withdrawn", set())
    monkeypatch.setattr(faults, "unreported", [])
    monkeypatch.setattr(patching, "patches", {})
    monkeypatch.setattr(session, "_current", [])


class Tensor:
    pass


def fail_before(original, *args):
    raise KeyError("ours")


def fail_after(original, *args):
    original(*args)
    raise KeyError("ours")


def fail_finally(original, *args):
    try:
        return original(*args)
    finally:
        raise KeyError("ours")


def pass_on(original, *args):
    return original(*args)


FAULTY = pytest.mark.parametrize("wrapper", [fail_before, fail_after, fail_finally])


@FAULTY
def test_the_job_gets_the_result_of_one_call_and_the_fault_is_told_once(wrapper):
    calls = []
    mark = faults.latest
    hooked = boundary.contained("made_up", lambda x: calls.append(x) or x * 2, wrapper)
    assert [hooked(1), hooked(2)] == [2, 4]
    assert calls == [1, 2]
    [(hook, message, details)] = faults.unreported
    assert (hook, message) == ("made_up", "the hook made_up failed with KeyError('ours')")
    assert wrapper.__name__ in details
    with pytest.raises(Bypass, match="made_up failed"):
        faults.check_none_since(mark)


@pytest.mark.parametrize("wrapper", [fail_before, fail_after, fail_finally, pass_on])
def test_pytorchs_own_exception_reaches_the_job_unchanged(wrapper):
    raised = []

    def original():
        raised.append(KeyError("theirs"))
        raise raised[-1]

    with pytest.raises(KeyError) as caught:
        boundary.contained("made_up", original, wrapper)()
    assert raised == [caught.value]
    assert caught.value.__context__ is None
    assert ("made_up" in registry.broken) == (wrapper in (fail_before, fail_finally))


@pytest.mark.parametrize("error", [boundary.intended(KeyError()), DamagedEntry(), SystemExit()])
def test_what_a_wrapper_means_to_raise_is_no_fault(error):
    def wrapper(original):
        raise error

    with pytest.raises(type(error)):
        boundary.contained("made_up", list, wrapper)()
    assert not registry.broken


def test_the_exception_of_a_callback_that_was_passed_in_is_no_fault():
    hooked = boundary.contained("made_up", repr, lambda original, benchmark: benchmark())
    with pytest.raises(ZeroDivisionError):
        hooked(lambda: 1 / 0)
    assert not registry.broken


def test_the_jobs_signal_handler_can_raise_inside_a_hook():
    def watchdog(number, frame):
        raise TimeoutError

    hooked = boundary.contained("made_up", list, lambda _: signal.raise_signal(signal.SIGUSR1))
    before, mark = signal.signal(signal.SIGUSR1, watchdog), faults.latest
    try:
        with pytest.raises(TimeoutError):
            hooked()
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert not registry.broken
    assert faults.latest is not mark


def test_a_call_that_only_gathers_facts_never_answers_the_job():
    def wrapper(original, x):
        boundary.unrecorded(original)("probe")
        raise KeyError

    assert boundary.contained("made_up", str.upper, wrapper)("job") == "JOB"
    assert boundary.contained("made_up", str.upper, wrapper, lambda _, x: "miss")("job") == "miss"


@pytest.mark.parametrize("wrapper", [fail_before, fail_after, fail_finally, pass_on])
@pytest.mark.parametrize("raises", [False, True])
def test_no_tensor_outlives_the_call(wrapper, raises):
    kept = []

    def original(tensor):
        if raises:
            raise ValueError
        return tensor

    def keeping(original, tensor):
        kept.append(original)
        return wrapper(original, tensor)

    hooked = boundary.contained("made_up", original, keeping)
    alive = weakref.ref(tensor := Tensor())
    gc.disable()
    try:
        for call in (hooked, lambda tensor: kept[0](tensor)):
            try:
                call(tensor)
            except ValueError:
                assert raises
        del tensor
        assert alive() is None
    finally:
        gc.enable()


def test_a_wrapper_can_inspect_the_original():
    def original(name, size=1):
        pass

    hooked = boundary.contained("made_up", original, lambda f: (inspect.signature(f), f.__code__))
    assert hooked() == (inspect.signature(original), original.__code__)


def test_a_hook_that_fails_halfway_leaves_no_patch(monkeypatch):
    class Base:
        def inherited(self):
            return "stock"

    class Cache(Base):
        load = staticmethod(lambda: "stock")
        covered = staticmethod(lambda: "stock")

    first, second = types.ModuleType("first"), types.ModuleType("second")
    first.Cache, first.limit = Cache, 1

    def install(module):
        if module is second:
            patching.wrap(second, "missing", pass_on)
        for name in ("inherited", "load", "covered"):
            patching.wrap(Cache, name, lambda original, *args: "ours")
        patching.replace(first, "limit", 2)
        patching.wrap_builtin(first, "compile", pass_on)

    monkeypatch.setitem(sys.modules, "compile_cache.hooks.made_up", types.SimpleNamespace())
    sys.modules["compile_cache.hooks.made_up"].install = install
    before = dict(vars(Cache)), dict(vars(first))
    patching.install("made_up", first)
    assert (Cache().inherited(), Cache.load(), first.limit) == ("ours", "ours", 2)
    patching.wrap(Cache, "covered", lambda original: f"{original()}, and another hook's")
    patching.install("made_up", second)
    assert str(registry.broken["made_up"]) == "second.missing is missing"
    assert Cache.covered() == "stock, and another hook's"
    Cache.covered = before[0]["covered"]
    assert (dict(vars(Cache)), dict(vars(first))) == before
