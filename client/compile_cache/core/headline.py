"""Says in a few words how many compiled functions were served, and why the main one was not."""

from collections import defaultdict

from compile_cache.protocol.events import GRAPH_KINDS, Event, is_of_function

_REASON_LENGTH = 120


class Headline:
    """The main function is the one that took, or would have taken, the longest to compile."""

    def __init__(self) -> None:
        self.functions = self.functions_served = 0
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

    def why_not_served(self) -> str:
        name = max(self._seconds, key=self._seconds.__getitem__, default="")
        if (event := self._not_served.get(name)) is None:
            return ""
        reason = event.reason or "it is new or has changed; see `cachectl jobs`"
        if len(reason) > _REASON_LENGTH:
            reason = reason[: _REASON_LENGTH - 3] + "..."
        words = f"{name} was compiled ({event.outcome}: {reason})"
        return "".join(letter if letter.isprintable() else " " for letter in words)
