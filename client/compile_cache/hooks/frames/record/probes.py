"""Turns the timeline of a trace into the probes that a reader makes."""

import os
import sys
import types
from collections.abc import Callable
from typing import Any

from compile_cache.errors import Bypass
from compile_cache.hooks import compat
from compile_cache.hooks.frames.check import user_code
from compile_cache.hooks.frames.check.bound_entry import BoundEntry
from compile_cache.hooks.frames.check.identities import has_identity, title
from compile_cache.hooks.frames.entry import Probe, StoredGuard, UnknownText
from compile_cache.hooks.frames.policy import Refusal, frame_bypass
from compile_cache.hooks.frames.record import encoder
from compile_cache.hooks.frames.record.recording import (
    ExecutedCall,
    FileOpened,
    FoldedCall,
    Import,
    OptimizerChange,
    Trace,
    WalkedSet,
)
from compile_cache.hooks.frames.record.variables import is_known, objects_of
from compile_cache.keys.ownership import is_fixed_function, is_fixed_module


class ProbeBuilder:
    """Makes each probe as it is added, since the next may refer to what this one meets."""

    def __init__(self, bound: BoundEntry, trace: Trace, encode: encoder.Encoder) -> None:
        self._bound = bound
        self._trace = trace
        self._encode = encode
        self._added: set[str] = set()
        # These events and objects name something that the reader has yet to meet.
        self._waiting: list[Any] = []
        self._unplaced: dict[int, Any] = {}
        self._variables_seen = 0

    def add_all(self, timeline: list[Any]) -> None:
        for event in timeline:
            if isinstance(event, Import):
                self._catch_up(event.variables, is_last=False)
                self._add(Probe("import", event.module, list(event.taken)))
            else:
                self._add_event(event, may_wait=True)
        self._bound.visit_through(len(self._bound.entry.sources) - 1)
        self._catch_up(len(self._trace.variables), is_last=True)

    def _add(self, probe: Probe | None) -> None:
        if probe and (text := repr(probe)) not in self._added:
            self._added.add(text)
            self._bound.entry.probes.append(probe)
            list(self._bound.observe(probe))

    def _add_checks(self, probe: Probe, *, may_wait: bool) -> None:
        """Adds a source's guards, but defers any whose argument is text from a later source."""
        self._bound.visit_through(probe.target)
        checks = self._bound.entry.sources[probe.target].guards or []
        later = [at for at in probe.detail if may_wait and not self._can_decode(checks[at])]
        now = [position for position in probe.detail if position not in later]
        if now or probe.kind == "place":
            self._add(Probe(probe.kind, probe.target, now))
        if later:
            self._waiting.append(Probe("checks", probe.target, later))

    def _can_decode(self, check: StoredGuard) -> bool:
        try:
            self._bound.arguments(check)
        except UnknownText:
            return False
        return True

    def _add_event(self, event: Any, *, may_wait: bool) -> None:
        if isinstance(event, Probe):
            self._add_checks(event, may_wait=may_wait)
            return
        makers: dict[type, Callable[[Any], Probe | None]] = {
            FoldedCall: lambda call: Probe("call", self._encode(call[:3]), call.assumed),
            ExecutedCall: self._execution,
            WalkedSet: self._order,
            OptimizerChange: self._optimizer,
            FileOpened: _refuse_file,
        }
        try:
            probe = makers[type(event)](event)
        except Bypass:
            if not may_wait:
                raise
            self._waiting.append(event)
        else:
            self._add(probe)

    def _catch_up(self, variables: int, *, is_last: bool) -> None:
        """Makes sure that a reader meets every function, class and module that tracing met."""
        names = self._bound.names
        for variable in self._trace.variables[self._variables_seen : variables]:
            for value in filter(has_identity, objects_of(variable)):
                is_met = names.number_of(value) is not None
                if not is_met or (variable.source is None and not isinstance(value, type)):
                    self._unplaced[id(value)] = value
        self._variables_seen = variables
        waiting, self._unplaced = list(self._unplaced.values()), {}
        while waiting:
            met = [value for value in waiting if names.number_of(value) is not None]
            value = (met or waiting)[0]
            waiting = [other for other in waiting if other is not value]
            if not met and _is_pytorchs(value):
                continue
            if reference := self._encode(value) if met else encoder.by_name(value):
                self._add(Probe("object", reference))
            elif is_last:
                raise frame_bypass(Refusal.USES_UNREACHABLE, title(value))
            else:
                self._unplaced[id(value)] = value
        events, self._waiting = self._waiting, []
        for event in events:
            self._add_event(event, may_wait=not is_last)

    def _execution(self, ran: ExecutedCall) -> Probe:
        if isinstance(ran.reads, Bypass):
            raise Bypass(ran.reads.reason, ran.reads.remedy)
        name = compat.qualified_name(ran.code)
        try:
            if ran.attribute:
                return Probe("attribute", *map(self._encode, ran.attribute))
            arguments = self._encode(ran.arguments)
        except Bypass:
            raise frame_bypass(Refusal.UNREACHABLE_ARGUMENT, name) from None
        for function in self._bound.names.met:
            if type(function) is types.FunctionType and function.__code__ is ran.code:
                if user_code.call_parts(function, ran.arguments) != ran.reads:
                    why = "what it reads has changed since"
                    raise frame_bypass(Refusal.UNKEYABLE_CALL, name, why)
                return Probe("execution", self._encode(function), arguments)
        raise frame_bypass(Refusal.UNREACHABLE_CALLEE, name)

    def _optimizer(self, change: OptimizerChange) -> Probe:
        calls = change.calls and [(number, *call) for number, call in change.calls.items()]
        return Probe("optimizer", self._encode(change.optimizer), self._encode(calls))

    def _order(self, walked: WalkedSet) -> Probe | None:
        bound = self._bound
        if walked.source in bound.sources:
            number = bound.sources.index(walked.source)
            if isinstance(bound.values[number], set | frozenset):
                return Probe("order", number)
        kinds = {
            type(item.as_python_constant()) if is_known(item) else object for item in walked.items
        }
        if kinds <= {int, bool, float}:
            return None
        if kinds <= {int, bool, float, str, bytes} and _has_fixed_hashes():
            return Probe("order", None)
        raise frame_bypass(Refusal.SET_ORDER)


def _refuse_file(_: FileOpened) -> None:
    raise frame_bypass(Refusal.OPENS_A_FILE)


def _has_fixed_hashes() -> bool:
    return not sys.flags.hash_randomization or os.environ.get("PYTHONHASHSEED", "").isdigit()


def _is_pytorchs(value: Any) -> bool:
    """Tells whether the value is a toolchain function or class, which needs no check."""
    if isinstance(value, types.FunctionType):
        return is_fixed_function(value)
    return isinstance(value, type) and is_fixed_module(value.__module__)
