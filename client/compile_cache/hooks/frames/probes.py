"""Turns the timeline of a trace into the probes that a reader makes."""

import os
import sys
import types
from collections.abc import Callable
from typing import Any

from compile_cache.errors import Bypass
from compile_cache.hooks.frames import constants, executed
from compile_cache.hooks.frames.entry import Check, Probe, UnknownText, untraced
from compile_cache.hooks.frames.identities import has_identity, title
from compile_cache.hooks.frames.recording import FileOpened, Import, Question, Ran, Trace, WalkedSet
from compile_cache.hooks.frames.scene import Scene
from compile_cache.hooks.frames.variables import is_known, objects_of
from compile_cache.keys.ownership import is_fixed_function, is_fixed_module


class Prober:
    """Makes each probe as it is added, since the next may refer to what this one meets."""

    def __init__(self, scene: Scene, trace: Trace, encode: constants.Encoder) -> None:
        self._scene = scene
        self._trace = trace
        self._encode = encode
        self._added: set[str] = set()
        # Events and objects that name something which the reader has yet to meet.
        self._waiting: list[Any] = []
        self._unplaced: dict[int, Any] = {}
        self._variables_seen = 0

    def add_all(self, timeline: list[Any]) -> None:
        for event in timeline:
            if isinstance(event, Probe):
                self._add_checks(event, may_wait=True)
            elif isinstance(event, Import):
                self._catch_up(event.variables, is_last=False)
                self._add(Probe("import", event.module, list(event.taken)))
            else:
                self._add_event(event, may_wait=True)
        self._scene.visit_through(len(self._scene.entry.places) - 1)
        self._catch_up(len(self._trace.variables), is_last=True)

    def _add(self, probe: Probe | None) -> None:
        if probe and (text := repr(probe)) not in self._added:
            self._added.add(text)
            self._scene.entry.probes.append(probe)
            list(self._scene.findings_of(probe))

    def _add_checks(self, probe: Probe, *, may_wait: bool) -> None:
        """A check waits if its argument is text that only a later place holds."""
        self._scene.visit_through(probe.target)
        checks = self._scene.entry.places[probe.target].checks or []
        later = [at for at in probe.detail if may_wait and not self._can_decode(checks[at])]
        now = [position for position in probe.detail if position not in later]
        if now or probe.kind == "place":
            self._add(Probe(probe.kind, probe.target, now))
        if later:
            self._waiting.append(Probe("checks", probe.target, later))

    def _can_decode(self, check: Check) -> bool:
        try:
            self._scene.arguments(check)
        except UnknownText:
            return False
        return True

    def _add_event(self, event: Any, *, may_wait: bool) -> None:
        if isinstance(event, Probe):
            self._add_checks(event, may_wait=may_wait)
            return
        makers: dict[type, Callable[[Any], Probe | None]] = {
            Question: lambda question: Probe("call", self._encode(tuple(question))),
            Ran: self._execution,
            WalkedSet: self._order,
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
        names = self._scene.names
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
            if reference := self._encode(value) if met else constants.by_name(value):
                self._add(Probe("object", reference))
            elif is_last:
                raise untraced(f"it uses {title(value)}, which no other process could find")
            else:
                self._unplaced[id(value)] = value
        events, self._waiting = self._waiting, []
        for event in events:
            self._add_event(event, may_wait=not is_last)

    def _execution(self, ran: Ran) -> Probe:
        if isinstance(ran.reads, Bypass):
            raise Bypass(ran.reads.reason, ran.reads.remedy)
        try:
            if ran.attribute:
                return Probe("attribute", *map(self._encode, ran.attribute))
            arguments = self._encode(ran.arguments)
        except Bypass:
            raise executed.unchecked(ran, "on an object that no other process could find") from None
        for function in self._scene.names.met:
            if type(function) is types.FunctionType and function.__code__ is ran.code:
                if executed.parts(function, ran.arguments) == ran.reads:
                    return Probe("execution", self._encode(function), arguments)
                why = "and what it reads has changed since"
                break
        else:
            why = "which no other process could find"
        raise executed.unchecked(ran, why)

    def _order(self, walked: WalkedSet) -> Probe | None:
        scene = self._scene
        if walked.source in scene.sources:
            number = scene.sources.index(walked.source)
            if isinstance(scene.values[number], set | frozenset):
                return Probe("order", number)
        kinds = {
            type(item.as_python_constant()) if is_known(item) else object for item in walked.items
        }
        if kinds <= {int, bool, float}:
            return None
        if kinds <= {int, bool, float, str, bytes} and _has_fixed_hashes():
            return Probe("order", None)
        raise untraced(
            "it walks a set, whose order differs between processes",
            "Sort the set, use a tuple, or for strings set PYTHONHASHSEED.",
        )


def _refuse_file(_: FileOpened) -> None:
    raise untraced("tracing opens a file", "Read it outside the compiled function.")


def _has_fixed_hashes() -> bool:
    return not sys.flags.hash_randomization or os.environ.get("PYTHONHASHSEED", "").isdigit()


def _is_pytorchs(value: Any) -> bool:
    """A function or class that needs no check."""
    if isinstance(value, types.FunctionType):
        return is_fixed_function(value)
    return isinstance(value, type) and is_fixed_module(value.__module__)
