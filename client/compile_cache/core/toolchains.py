"""Lets a machine with no compiler use the keys of one that had it.

A compiler's version is in the key of what it built. So whoever builds also stores what their
compiler says of itself, and a machine without one borrows that. Whether this host has what a binary
needs is then checked by the dynamic loader, as the binary is loaded.
"""

import os
import subprocess
import weakref
from collections.abc import Sequence

import msgspec

from compile_cache.core.lookup import Lookup
from compile_cache.core.session import Session
from compile_cache.keys.platform import compiler_name, extension_parts
from compile_cache.protocol.entries import Ref
from compile_cache.protocol.events import TOOLCHAIN
from compile_cache.protocol.parts import Parts

_FILE = "compiler.json"


class Compiler(msgspec.Struct):
    # Keys hold its name. Its answers are by command line.
    name: str
    program: str
    answers: dict[str, str]


_borrowed: "weakref.WeakKeyDictionary[Session, dict[str, Compiler | None]]"
_borrowed = weakref.WeakKeyDictionary()
_offered: "weakref.WeakKeyDictionary[Session, dict[str, list[Ref]]]"
_offered = weakref.WeakKeyDictionary()


def offer(
    session: Session, language: str, program: str, parts: Parts, questions: Sequence[str] = ()
) -> list[Ref]:
    """Stores a compiler's description once, and returns what its products should need."""
    offered = _offered.setdefault(session, {})
    if (name := f"{language} {program} {parts}") not in offered:
        lookup = _lookup(session, language, parts)
        offered[name] = []
        with lookup.storing():
            answers = {question: _answer(program, question) for question in questions}
            compiler = Compiler(compiler_name(program), os.path.basename(program), answers)  # noqa: PTH119
            lookup.store({_FILE: msgspec.json.encode(compiler)}, 0.0, condition=compiler.name)
            offered[name] = [lookup.ref]
    return offered[name]


def borrow(session: Session, language: str, parts: Parts) -> Compiler | None:
    """Returns a stored compiler: the latest that this job's own runs used, or else the latest."""
    borrowed = _borrowed.setdefault(session, {})
    if (name := f"{language} {parts}") not in borrowed:
        lookup = _lookup(session, language, parts)
        borrowed[name] = None
        found = sorted(
            lookup.candidates(), key=lambda it: it.manifest.writer.job != session.source.job
        )
        for candidate in found[:1]:
            with lookup.absorbing():
                borrowed[name] = msgspec.json.decode(candidate.files[_FILE], type=Compiler)
                lookup.hit(candidate)
        lookup.miss_reason = lookup.miss_reason or (
            f"this machine has no {language} compiler, and no machine like it has stored a build"
        )
        lookup.no_hit()
    return borrowed[name]


def _lookup(session: Session, language: str, parts: Parts) -> Lookup:
    lookup = Lookup(session, TOOLCHAIN, f"{language} compiler")
    lookup.set_key(lambda: parts | extension_parts() | {"the language": language})
    return lookup


def _answer(program: str, question: str) -> str:
    return subprocess.run(
        [program, *question.split()],
        env=os.environ | {"LC_ALL": "C"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    ).stdout
