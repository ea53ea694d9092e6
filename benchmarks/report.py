"""Results as Markdown."""

from collections.abc import Callable, Sequence
from operator import ge, le, lt

from benchmarks.measure import Run
from benchmarks.peers import Peer
from benchmarks.results import MEGABYTE, Results
from benchmarks.targets import TARGETS, speed_up

_PEER_TITLES = {
    Peer.EAGER: "Eager",
    Peer.NO_CACHE: "No cache",
    Peer.REDIS: "PyTorch's Redis cache",
    Peer.MEGA_CACHE: "Mega-Cache",
    Peer.WARM_DISK: "Warm local disk",
    Peer.COLD: "This cache, cold",
    Peer.FRESH: "This cache, fresh machine",
    Peer.WARM: "This cache, warm machine",
    Peer.FOLDER: "This cache, from a folder",
    Peer.ARCHIVE: "This cache, from an archive",
    Peer.BUCKET: "This cache, a bucket 30 ms away",
    Peer.DISTANT: "This cache, 50 ms away",
    Peer.VERIFY: "This cache, verify mode",
}
_MEDIANS: dict[str, tuple[Callable[[Run], float], str]] = {
    "Process (s)": (lambda run: run.process_seconds, ".2f"),
    "Down (kB)": (lambda run: run.traffic.bytes_down / 1e3, ",.0f"),
    "Up (kB)": (lambda run: run.traffic.bytes_up / 1e3, ",.0f"),
    "Round trips": (lambda run: run.traffic.round_trips, "g"),
    "Frames traced": (lambda run: run.frames_traced, "g"),
    "Graphs compiled": (lambda run: run.graphs_compiled, "g"),
    "Builds": (lambda run: run.builds, "g"),
    "Memory (MB)": (lambda run: run.peak_memory_bytes / MEGABYTE, ",.0f"),
}
_LOSSES = {True: "identical", False: "**different**", None: "not compared"}
_COMPARISONS: dict[Callable[[float, float], bool], str] = {
    ge: "at least",
    le: "at most",
    lt: "under",
}


def markdown(results: Results) -> str:
    tables = _peer_table(results), _target_table(results)
    sections = [f"### {results.workload}", *tables, _not_hits(results)]
    return "\n\n".join(filter(None, sections))


def depth_verdict(every_result: Sequence[Results]) -> str:
    """Empty unless both depths of Llama ran on a fresh machine and on a warm disk."""
    leads = {
        results.workload: speed_up(results, Peer.WARM_DISK)
        for results in every_result
        if results.runs.keys() >= {Peer.FRESH, Peer.WARM_DISK}
    }
    if not leads.keys() >= {"llama", "llama-deep"}:
        return ""
    deep, usual = leads["llama-deep"], leads["llama"]
    verdict = "met" if deep >= usual else "**not met**"
    figures = f"{deep:.2f}x, against {usual:.2f}x"
    return f"Lead over a warm disk at ten times the depth: {figures}: {verdict}."


def _not_hits(results: Results) -> str:
    lines = sorted({line for run in results.runs.get(Peer.FRESH, ()) for line in run.not_hits})
    return "\n".join(f"- On a fresh machine, {line}" for line in lines)


def _peer_table(results: Results) -> str:
    rows = [
        [
            title,
            _first_step(results, peer),
            *(format(results.median(peer, figure), spec) for figure, spec in _MEDIANS.values()),
            _LOSSES[results.losses_identical(peer)],
        ]
        for peer, title in _PEER_TITLES.items()
        if peer in results.runs
    ]
    return table(["Peer", "First step (s)", *_MEDIANS, "Losses"], rows)


def _first_step(results: Results, peer: Peer) -> str:
    seconds = [run.first_step_seconds for run in results.runs[peer]]
    spread = f" ({min(seconds):.1f} to {max(seconds):.1f})" if len(seconds) > 1 else ""
    return f"{results.median(peer, lambda run: run.first_step_seconds):.2f}{spread}"


def _target_table(results: Results) -> str:
    rows = [
        [
            target.title,
            target.template.format(figure),
            f"{_COMPARISONS[target.compare]} {target.template.format(target.bound)}",
            "met" if target.met_by(figure) else "**not met**",
        ]
        for target in TARGETS
        if (figure := target.measured(results)) is not None
    ]
    return table(["Target", "Measured", "Goal", "Verdict"], rows)


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    if not rows:
        return ""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    rule = ["-" * widths[0], *(":".rjust(width, "-") for width in widths[1:])]

    def line(cells: Sequence[str]) -> str:
        padded = [cells[0].ljust(widths[0]), *map(str.rjust, cells[1:], widths[1:])]
        return f"| {' | '.join(padded)} |"

    return "\n".join(map(line, [header, rule, *rows]))
