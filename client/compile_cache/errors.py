"""Defines the reasons why a lookup can fail. `Lookup.absorbing` turns each into an outcome."""

from typing import TypeVar

_Error = TypeVar("_Error", bound=BaseException)


def without_frames(error: _Error) -> _Error:
    """Strips an error's traceback, whose frames would keep the job's tensors alive."""
    error.__traceback__ = error.__context__ = error.__cause__ = None
    if isinstance(error, AttributeError):
        error.obj = None
    return error


class Bypass(Exception):
    """This compile cannot be keyed soundly."""

    def __init__(self, reason: str, remedy: str) -> None:
        super().__init__(reason)
        self.reason = reason
        self.remedy = remedy


class ServerError(Exception):
    """The server could not be reached, refused, or made no sense."""


class ServerUnreachable(ServerError):
    """No request was sent."""


class ServerTimeout(ServerError):
    """The server took longer than the job can spare."""


class ServerRefusal(ServerError):
    """The server understood a request and will never accept it."""


class ServerBusy(ServerError):
    """The server asks for a pause. It has not acted on the request."""

    def __init__(self, message: str, retry_seconds: float) -> None:
        super().__init__(message, retry_seconds)
        self.retry_seconds = retry_seconds

    def __str__(self) -> str:
        return str(self.args[0])


class ServerDenial(ServerError):
    """The job's token lacks a right."""


class NotUploaded(Exception):
    """A result that this machine compiled has not reached the server."""


class DamagedEntry(Exception):
    """An entry's bytes are not those that were stored."""


class Unfingerprintable(Exception):
    """No digest can capture this value's effect on a compile. The message describes the value."""

    library = ""  # the library in whose code or state it was met, if any
