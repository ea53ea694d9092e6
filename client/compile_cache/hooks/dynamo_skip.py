"""Keeps Dynamo from tracing the client, whose hooks can run while it watches the job's frames."""

from types import ModuleType

import compile_cache
from compile_cache.hooks import patching


def install(module: ModuleType) -> None:
    patching.expect(module, "add", "import_name")(compile_cache.__name__)
