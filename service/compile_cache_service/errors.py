"""The failures that the service reports. `api.problems` gives each its HTTP status."""


class ServiceError(Exception):
    """Its message is shown to the user."""


class Invalid(ServiceError):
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


class Unavailable(ServiceError):
    """Storage failed or is busy; the same request may succeed later."""
