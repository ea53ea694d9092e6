"""`cachectl bake`"""

import os
import subprocess
import tempfile
import time
from pathlib import Path

import click
import msgspec

from compile_cache.cli.failure import ExitCode, Failure
from compile_cache.cli.text import counted, printable, size
from compile_cache.cli.transfer.files import STANDARD_STREAM, created
from compile_cache.protocol.archive import FORMAT, Header, Item
from compile_cache.settings import PREFIX
from compile_cache.store_format import layout
from compile_cache.store_format.inbox import Posted
from compile_cache.store_format.records import Variant
from compile_cache.stores.archive import pieces_of
from compile_cache.stores.folder import Folder

# What the job found in one of these would not be compiled, and so not be stored.
_OWN_CACHES = (
    "TORCHINDUCTOR_CACHE_DIR",
    "TRITON_CACHE_DIR",
    "VLLM_CACHE_ROOT",
    PREFIX + "LOCAL_DIR",
)


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("file", type=click.Path(readable=False, dir_okay=False))
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def bake(file: str, command: tuple[str, ...]) -> None:
    """Run a job once, and save all that it compiles as FILE.

    For example: cachectl bake model.cache -- python serve.py. A job whose COMPILE_CACHE_URL is
    that file's path then compiles nothing. This needs no server.
    """
    command = command[command[0] == "--" :]
    if file == STANDARD_STREAM or not command:
        raise click.UsageError("give a file and a job, as in: cachectl bake FILE -- python job.py")
    with created(file) as target, tempfile.TemporaryDirectory(prefix="cachectl-bake-") as scratch:
        folder = Folder(Path(scratch, "store"), may_create=True)
        _run(command, folder.path)
        stored = map(folder.get, folder.names(layout.MANIFESTS))
        variants = [msgspec.msgpack.decode(content or b"", type=Variant) for content in stored]
        if not variants:
            raise Failure(
                "the job stored nothing; it must compile something, with torch-compile-cache "
                "installed for its Python"
            )
        variants.sort(key=lambda variant: variant.stored_at)
        total = sum(variant.manifest.blob.size for variant in variants)
        items = (
            (
                Item(namespace=it.namespace, manifest=it.manifest, stored_at=it.stored_at),
                folder.get(layout.blob_name(it.blob_id)) or b"",
            )
            for it in variants
        )
        target.writelines(
            pieces_of(Header(FORMAT, created_at=time.time(), expected_bytes=total), items)
        )
        gaps = _gaps(folder)
    click.echo(printable(f"Saved {counted(len(variants), 'variant')} ({size(total)}) as {file}."))
    for gap in gaps:
        click.echo(printable(gap))


def _run(command: tuple[str, ...], store: Path) -> None:
    variables = {name: str(store.with_name(name.lower())) for name in _OWN_CACHES}
    variables |= {PREFIX + "URL": str(store), PREFIX + "MODE": "read-write"}
    # Nobody waits for this job, and an upload that it gave up on would be lost.
    variables[PREFIX + "TIMEOUT"] = "120"
    try:
        status = subprocess.call(command, env=os.environ | variables)
    except OSError as error:
        raise Failure(f"cannot run {command[0]}: {error.strerror}", ExitCode.USAGE) from None
    if status:
        raise Failure(f"the job ended with status {status}, so nothing was saved")


def _gaps(folder: Folder) -> list[str]:
    reports = map(folder.get, folder.names(layout.REPORTS))
    gaps = {
        f"Readers will compile {event.kind} {event.function}: {event.reason}"
        for content in reports
        for event in msgspec.msgpack.decode(content or b"", type=Posted).report.events
        if event.outcome in ("bypass", "store_failure")
    }
    return sorted(gaps)
