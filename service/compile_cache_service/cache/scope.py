"""Which namespaces a report covers."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Scope:
    # None is every namespace.
    namespaces: frozenset[str] | None = None

    def __contains__(self, namespace: object) -> bool:
        return self.namespaces is None or namespace in self.namespaces

    @property
    def only(self) -> str | None:
        return min(self.namespaces) if self.namespaces and len(self.namespaces) == 1 else None

    @property
    def message_suffix(self) -> str:
        """For the end of a message about what was not found."""
        return f" in the namespace {self.only}" if self.only else ""
