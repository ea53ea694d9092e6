"""Shows how far a long command has come."""

import sys
from collections.abc import Callable


class Bar:
    """Draws on a terminal's standard error, and is silent elsewhere."""

    def __init__(self, verb: str, total: int | None = None, *, in_bytes: bool = True) -> None:
        from rich import progress
        from rich.console import Console

        amount = progress.DownloadColumn() if in_bytes else progress.TaskProgressColumn()
        columns = (
            "{task.description}",
            progress.BarColumn(),
            amount,
            progress.TimeRemainingColumn(),
        )
        self._progress = progress.Progress(
            *columns,
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
            disable=not sys.stderr.isatty(),
        )
        self._task = self._progress.add_task(verb, total=total)

    def __enter__(self) -> "Bar":
        self._progress.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._progress.disable:
            self._progress.stop()

    def expect(self, total: int) -> None:
        self._progress.update(self._task, total=total)

    def show(self, words: str, done: float) -> None:
        self._progress.update(self._task, description=words, completed=done)

    def advance(self, count: int) -> None:
        self._progress.advance(self._task, count)

    def counting(self, read: Callable[[int], bytes]) -> Callable[[int], bytes]:
        def counted_read(size: int) -> bytes:
            self.advance(len(data := read(size)))
            return data

        return counted_read
