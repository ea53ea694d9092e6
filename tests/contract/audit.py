"""Lists Dynamo's variable classes and call handlers, each with a digest of its source.

    python -m tests.contract.audit    records this release's, once they have been read

An audit reads each new or changed one, and asks: can it learn of the process in any way that the
`watch_` hooks do not see? If so, it must stay off the lists in hooks/frames/audited.py.
"""

import ast
import hashlib
import re
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from compile_cache.hooks.frames import audited

RELEASE = ".".join(version("torch").split(".")[:2])
RECORD = Path(__file__).with_name("audited") / f"{RELEASE}.txt"


def _definitions():
    folder = Path(find_spec("torch").origin).parent / "_dynamo/variables"
    for path in sorted(folder.glob("*.py")):
        lines = (source := path.read_text()).splitlines()
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.ClassDef | ast.FunctionDef):
                yield path.stem, node, "\n".join(lines[node.lineno - 1 : node.end_lineno])


def allowed():
    """Only these matter: all else is bypassed, whatever it does."""
    found = {}
    for module, node, text in _definitions():
        if isinstance(node, ast.ClassDef):
            is_allowed = audited.variable_name(node.name) in audited.VARIABLES
        else:
            name = audited.handler_name(node.name)
            is_allowed = module == "torch" and name in audited.TORCH_HANDLERS
        if is_allowed:
            found[node.name] = found.get(node.name, "") + re.sub(r"\s+", " ", text)
    return {name: hashlib.sha256(text.encode()).hexdigest()[:8] for name, text in found.items()}


def recorded():
    return dict(line.split() for line in RECORD.read_text().splitlines())


if __name__ == "__main__":
    RECORD.parent.mkdir(exist_ok=True)
    RECORD.write_text("".join(f"{name} {digest}\n" for name, digest in sorted(allowed().items())))
