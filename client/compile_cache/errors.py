"""Why a lookup could not be answered. `Lookup.absorbing` turns each into an outcome."""


class Bypass(Exception):
    """This compile cannot be keyed soundly."""

    def __init__(self, reason: str, remedy: str) -> None:
        super().__init__(reason)
        self.reason = reason
        self.remedy = remedy


class ServerError(Exception):
    """The server could not be reached, refused, or made no sense."""


class ServerTimeout(ServerError):
    """The server took longer than the job can spare."""


class ServerRefusal(ServerError):
    """The server understood a request and will never accept it."""


class DamagedEntry(Exception):
    """An entry's bytes are not those that were stored."""


class Unfingerprintable(Exception):
    """A value whose effect on a compile no digest can capture. The message describes it."""
