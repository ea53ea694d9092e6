"""Says which namespaces a report or an export covers."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Scope:
    """A set of namespaces, which may be all of them."""

    # None is every namespace.
    namespaces: frozenset[str] | None = None

    def __contains__(self, namespace: object) -> bool:
        return self.namespaces is None or namespace in self.namespaces

    @property
    def only(self) -> str | None:
        return min(self.namespaces) if self.namespaces and len(self.namespaces) == 1 else None

    @property
    def message_suffix(self) -> str:
        """Returns the words that end a message about something that was not found."""
        return f" in the namespace {self.only}" if self.only else ""
