"""Runs the job's bytecode hooks on a stored frame, which holds the code from before them."""

import types
from typing import Any

import torch

from compile_cache.hooks.frames.frame import Frame


def _compile(frame: Any, code: types.CodeType) -> types.CodeType:
    for hook in torch._dynamo.convert_frame._bytecode_hooks.values():
        code = hook(frame.f_code, code) or code
    return code


# vLLM's and depyf's hooks look up the stack for Dynamo's function of this name, and its `frame`.
_compile.__code__ = _compile.__code__.replace(co_filename="convert_frame.py")


def run(frame: Frame, code: types.CodeType) -> types.CodeType:
    return _compile(frame.dynamo_frame, code)
