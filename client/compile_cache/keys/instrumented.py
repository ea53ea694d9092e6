"""Maps a function's code back from the copy that tells when it runs; see change_reach.py."""

from types import CodeType, FunctionType

# By the id of each copy, which is kept here too so that no other code gets that id.
originals: dict[int, tuple[CodeType, CodeType]] = {}


def code_of(function: FunctionType) -> CodeType:
    code = function.__code__
    return originals.get(id(code), (code,))[0]
