"""How a command fails."""

from enum import IntEnum


class ExitCode(IntEnum):
    FAILED = 1
    USAGE = 2
    UNAVAILABLE = 3
    NOT_FOUND = 4
    DENIED = 5
    INTERRUPTED = 130


class Failure(Exception):
    def __init__(
        self, message: str, exit_code: ExitCode = ExitCode.FAILED, status: int = 0
    ) -> None:
        """`status` is that of the server's answer, if there was one."""
        super().__init__(message)
        self.status = status
        self.exit_code = exit_code
