"""What an archive holds, and what was left out of it or of its import."""

from collections.abc import Iterator

from msgspec import Struct

from compile_cache.cli.text import counted, size
from compile_cache.protocol.archive import Omitted
from compile_cache.protocol.entries import Ref
from compile_cache.stores.archive import Reader

_EXAMPLES = 20
_EXAMPLES_PRINTED = 3


class Skipped(Struct):
    count: int = 0
    # The first few, as NAMESPACE/KIND/KEY.
    examples: list[str] = []


def note(skipped: dict[str, Skipped], reason: str, namespace: str, ref: Ref) -> None:
    group = skipped.setdefault(reason, Skipped())
    group.count += 1
    if len(group.examples) < _EXAMPLES:
        group.examples.append(f"{namespace}/{ref.kind}/{ref.key}")


def skip_line(verb: str, why: str, group: Skipped) -> str:
    # A key's start is enough for `cachectl explain`.
    examples = [example[:-52] for example in group.examples[:_EXAMPLES_PRINTED]]
    more = ", ..." if group.count > len(examples) else ""
    return f"{verb} {group.count:,}: {why} ({', '.join(examples)}{more})"


class Contents(Struct, kw_only=True):
    file: str
    file_bytes: int = 0
    created_at: float
    job: str | None
    covers_reads: bool
    variants: int = 0
    stored_bytes: int = 0
    # Variants in each.
    namespaces: dict[str, int] = {}
    # By reason.
    omitted: dict[str, Skipped] = {}

    def __str__(self) -> str:
        names = ", ".join(sorted(self.namespaces)[:5]) + (", ..." * (len(self.namespaces) > 5))
        place = f" of the namespace{'s' * (len(self.namespaces) > 1)} {names}" if names else ""
        return f"{counted(self.variants, 'variant')} ({size(self.stored_bytes)}){place}"

    def gaps(self) -> Iterator[str]:
        for reason, group in self.omitted.items():
            yield skip_line("The export left out", reason, group)
        if not self.covers_reads:
            yield (
                "The file may be incomplete. The server had no events of the job, or not all, so "
                "it holds what the job wrote and may lack what it only read."
            )


def check(file: str, reader: Reader) -> Contents:
    """Reads the archive to its end. Raises BadArchive."""
    header = reader.header
    contents = Contents(
        file=file, created_at=header.created_at, job=header.job, covers_reads=header.covers_reads
    )
    for record in reader.records():
        if isinstance(record, Omitted):
            note(contents.omitted, record.reason, record.namespace, record.ref)
            continue
        contents.variants += 1
        contents.stored_bytes += record.manifest.blob.size
        contents.namespaces[record.namespace] = contents.namespaces.get(record.namespace, 0) + 1
    contents.file_bytes = reader.position
    return contents
