"""Says in a few words how many compiled functions were served, and why the main one was not."""

from collections import defaultdict

from compile_cache.protocol.events import GRAPH_KINDS, Event, is_of_function

_REASON_LENGTH = 160


class Headline:
    """The main function is the one that took, or would have taken, the longest to compile."""

    def __init__(self) -> None:
        self.functions = self.functions_served = 0
        self.key_change = ""  # why the main function's key is new, which is asked at exit
        self._seconds: dict[str, float] = defaultdict(float)
        self._not_served: dict[str, Event] = {}

    def note(self, event: Event) -> None:
        name = event.function.removesuffix(" (backward)")
        if event.kind in GRAPH_KINDS and not event.nested:
            self._seconds[name] += event.saved_seconds + (event.compile_seconds or 0.0)
        if is_of_function(event):
            self.functions += 1
            self.functions_served += event.outcome == "hit"
            if event.outcome != "hit":
                self._not_served.setdefault(name, event)

    def main_not_served(self) -> Event | None:
        return self._not_served.get(max(self._seconds, key=self._seconds.__getitem__, default=""))

    def why_not_served(self) -> str:
        if (event := self.main_not_served()) is None:
            return ""
        name = event.function.removesuffix(" (backward)")
        reason = event.reason or self.key_change or "it is new or has changed; see `cachectl jobs`"
        if len(reason) > _REASON_LENGTH:
            reason = reason[: _REASON_LENGTH - 3] + "..."
        words = f"{name} was compiled ({event.outcome}: {reason})"
        return "".join(letter if letter.isprintable() else " " for letter in words)
