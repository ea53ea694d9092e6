"""The failures that the service reports. `api.problems` gives each its HTTP status."""

from collections.abc import Callable


class ServiceError(Exception):
    """The base of every failure whose message is shown to the user."""


class Invalid(ServiceError):
    """The request or a setting is malformed."""


class Unauthenticated(ServiceError):
    """The token is missing, unknown, expired or revoked."""


class Forbidden(ServiceError):
    """The caller is not allowed to do this."""


class NotFound(ServiceError):
    """The entry, blob, job or token does not exist."""


class Ambiguous(ServiceError):
    """The request matches several things, or conflicts with something that exists."""


class TooLarge(ServiceError):
    """A message or a blob is over its limit."""


class TooSlow(ServiceError):
    """A body did not arrive within its deadline."""


class WrongContentType(ServiceError):
    """The body is not of the type that the route takes."""


class TooManyRequests(ServiceError):
    """The client should wait and then send the same request again."""

    def __init__(self, message: str, retry_after_seconds: float = 1.0) -> None:
        super().__init__(message)
        self.retry_after_seconds = retry_after_seconds


class Unavailable(ServiceError):
    """Storage failed or is busy; the same request may succeed later."""


class IndexAway(Unavailable):
    """The index does not answer, or is being rebuilt."""


class Rebuilding(IndexAway):
    def __init__(self) -> None:
        super().__init__("the index is being rebuilt from the store; try again shortly")


class Refused(Unavailable):
    """The store is not there, or refuses our credentials."""


class Busy(Unavailable):
    """Another replica is doing the same background work."""


class StorageFull(Unavailable):
    """A disk, Redis or a quota has no room for this write."""


def parse_or_invalid(parse: Callable[[str], str], text: str) -> str:
    """Calls one of the protocol's parsers, and turns its ValueError into `Invalid`."""
    try:
        return parse(text)
    except ValueError as error:
        raise Invalid(str(error)) from None
