"""`cachectl export` and `cachectl import`"""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout

import click
from msgspec import Struct

from compile_cache.cli.connection import Connection, with_query
from compile_cache.cli.failure import ExitCode, Failure
from compile_cache.cli.listing import print_answer
from compile_cache.cli.options import json_option, namespace_option, url_option, value_option
from compile_cache.cli.progress import Bar
from compile_cache.cli.text import counted, size
from compile_cache.cli.transfer.summary import Contents, Skipped, check, skip_line
from compile_cache.protocol.limits import MIB
from compile_cache.protocol.names import parse_namespace
from compile_cache.stores.archive import BadArchive, Reader, Unfinished

_WHY_SKIPPED = {
    "exists": "already stored",
    "too_large": "its manifest is over this server's limit",
    "purged": "purged on this server; --restore-purged brings them back",
    "quarantined": "quarantined on this server; purging a key lifts that",
}


class Imported(Struct, kw_only=True):
    archive: Contents
    dry_run: bool = False
    imported: int = 0
    uploaded_bytes: int = 0
    skipped: dict[str, Skipped] = {}


@click.command()
@click.argument("file", type=click.Path(readable=False, allow_dash=True), required=False)
@click.option(
    "--output", "-o", type=click.Path(readable=False), help="Give FILE as a flag instead."
)
@value_option("--job", "JOB", "Export only what this job used or wrote.")
@namespace_option
@json_option
@url_option
def export(
    file: str | None,
    output: str | None,
    job: str | None,
    namespace: str | None,
    as_json: bool,
    url: str,
) -> None:
    """Save a job's or a namespace's entries as one file.

    Entries come with all that they need. With no filter, FILE gets every namespace that the token
    may read. A FILE of - is standard output.
    """
    import urllib3

    from compile_cache.cli.transfer.files import STANDARD_STREAM, created

    if not (name := file or output) or (file and output):
        raise click.UsageError("name one file to write, as in: cachectl export --job JOB FILE")
    if as_json and name == STANDARD_STREAM:
        raise click.UsageError("--json and the archive cannot both go to standard output")
    route = with_query("/v1/export", {"job": job, "namespace": namespace})
    connection = Connection(url)
    with created(name) as target, Bar("Exporting") as bar:
        response = connection.request("GET", route, long=True, stream=True)
        arrived = io.BytesIO()

        def copy(count: int) -> bytes:
            nonlocal arrived
            if not (data := arrived.read(count)):
                # In large pieces, since each wait costs a thread.
                arrived = io.BytesIO(connection.while_alive(lambda: response.read(MIB)))
                data = arrived.read(count)
            target.write(data)
            return data

        try:
            reader = Reader(bar.counting(copy))
            bar.expect(reader.header.expected_bytes)
            contents = check(name, reader)
        except urllib3.exceptions.HTTPError:
            message = f"{connection.url} broke off the export; run it again"
            raise Failure(message, ExitCode.UNAVAILABLE) from None
        except BadArchive as error:
            code = ExitCode.UNAVAILABLE if isinstance(error, Unfinished) else ExitCode.FAILED
            raise Failure(f"the export from {connection.url} {error}", code) from None
    place = "standard output" if name == STANDARD_STREAM else name
    # An archive on standard output must stay whole.
    with redirect_stdout(sys.stderr if name == STANDARD_STREAM else sys.stdout):
        print_answer(contents, as_json, [f"Exported {contents} to {place}.", *contents.gaps()])


@click.command("import")
@click.argument("file", type=click.Path(readable=False, allow_dash=True))
@value_option(
    "--namespace",
    "NAME",
    "Import into this namespace instead of the ones that the entries came from.",
    parse_namespace,
)
@click.option(
    "--restore-purged", is_flag=True, help="Also store entries that this server has purged."
)
@click.option(
    "--dry-run", is_flag=True, help="Check the file and store nothing. This needs no server."
)
@json_option
@url_option
def import_(
    file: str, namespace: str | None, restore_purged: bool, dry_run: bool, as_json: bool, url: str
) -> None:
    """Check an exported file, and store its entries.

    Nothing is stored unless the whole file is intact. An import can be run again. Entries are code,
    so import only what you trust. A FILE of - is standard input.
    """
    from compile_cache.cli.transfer.files import STANDARD_STREAM, opened
    from compile_cache.cli.transfer.importer import Importer

    name = "standard input" if file == STANDARD_STREAM else file
    with opened(file) as source:
        try:
            with Bar("Checking", source.seek(0, os.SEEK_END)) as bar:
                source.seek(0)
                contents = check(file, Reader(bar.counting(source.read)))
        except BadArchive as error:
            raise Failure(f"{name} {error}; nothing was imported") from None
        result = Imported(archive=contents, dry_run=dry_run)
        if not dry_run:
            importer = Importer(
                Connection(url, writes=True, creates=True), source, namespace, restore_purged
            )
            for each in [namespace] if namespace else contents.namespaces:
                importer.check_right(each)
            try:
                with Bar("Importing", contents.stored_bytes) as bar:
                    importer.run(bar.advance)
            except BadArchive:
                raise Failure(f"{name} changed while it was being imported") from None
            except Failure as error:
                done = f"{importer.imported:,} of {counted(contents.variants, 'variant')}"
                message = f"{error} (after {done}; the import can be run again)"
                raise Failure(message, error.exit_code) from None
            result.imported, result.uploaded_bytes = importer.imported, importer.uploaded_bytes
            result.skipped = importer.skipped
    print_answer(result, as_json, _lines(name, namespace, result))


def _lines(name: str, namespace: str | None, result: Imported) -> Iterator[str]:
    yield f"{name} is intact, and holds {result.archive}."
    yield from result.archive.gaps()
    if not result.dry_run:
        place = f" into the namespace {namespace}" if namespace else ""
        uploaded = size(result.uploaded_bytes)
        yield f"Imported {counted(result.imported, 'variant')}{place}, uploading {uploaded}."
    for verdict, group in result.skipped.items():
        yield skip_line("Skipped", _WHY_SKIPPED.get(verdict, verdict), group)
