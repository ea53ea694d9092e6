"""The failures that the service reports. `api.problems` gives each its HTTP status."""

from collections.abc import Callable


class ServiceError(Exception):
    """Its message is shown to the user."""


class Invalid(ServiceError):
    pass


class Unauthenticated(ServiceError):
    pass


class Forbidden(ServiceError):
    pass


class NotFound(ServiceError):
    pass


class Ambiguous(ServiceError):
    pass


class TooLarge(ServiceError):
    pass


class WrongContentType(ServiceError):
    pass


class TooManyRequests(ServiceError):
    def __init__(self, message: str, retry_after_seconds: float = 1.0) -> None:
        super().__init__(message)
        self.retry_after_seconds = retry_after_seconds


class Unavailable(ServiceError):
    """Storage failed or is busy; the same request may succeed later."""


class StorageFull(Unavailable):
    """A disk, Redis or a quota has no room for this write."""


def parse_or_invalid(parse: Callable[[str], str], text: str) -> str:
    try:
        return parse(text)
    except ValueError as error:
        raise Invalid(str(error)) from None
