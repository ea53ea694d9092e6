"""The project's speed targets, each judged only if the peers that it compares were run."""

from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter, ge, le, lt

from benchmarks.measure import Run
from benchmarks.peers import Peer
from benchmarks.results import MEGABYTE, Results


@dataclass(frozen=True)
class Target:
    title: str
    needs: tuple[Peer, ...]
    figure: Callable[[Results], float]
    compare: Callable[[float, float], bool]
    bound: float
    template: str
    applies_to: Callable[[Results], bool] = lambda results: True

    def measured(self, results: Results) -> float | None:
        if not self.applies_to(results):
            return None
        return self.figure(results) if all(peer in results.runs for peer in self.needs) else None

    def met_by(self, figure: float) -> bool:
        return self.compare(figure, self.bound)


def speed_up(results: Results, *rivals: Peer) -> float:
    def seconds(peer: Peer) -> float:
        return results.median(peer, lambda run: run.first_step_seconds)

    return min(map(seconds, rivals)) / seconds(Peer.FRESH)


def _share_of_first_step(results: Results, peer: Peer, timer: str) -> float:
    def share(run: Run) -> float:
        assert run.client is not None
        return run.client[timer] / run.first_step_seconds

    return results.median(peer, share)


def _added_megabytes(results: Results, peer: Peer, stock: Peer) -> float:
    ours, theirs = (results.median(one, lambda run: run.peak_memory_bytes) for one in (peer, stock))
    return (ours - theirs) / MEGABYTE


def _worst_count(results: Results, peer: Peer, *counters: str) -> float:
    return max(sum((run.client or {})[name] for name in counters) for run in results.runs[peer])


def _excess(results: Results, peer: Peer, other: Peer, figure: str) -> float:
    return results.median(peer, attrgetter(figure)) - results.median(other, attrgetter(figure))


def _ratio(results: Results, peer: Peer, other: Peer, figure: str) -> float:
    return results.median(peer, attrgetter(figure)) / results.median(other, attrgetter(figure))


def _process_gain_share(results: Results) -> float:
    gains = [
        _excess(results, Peer.WARM_DISK, Peer.FRESH, figure)
        for figure in ("process_seconds", "first_step_seconds")
    ]
    return gains[0] / gains[1]


def _downloaded(results: Results, peer: Peer) -> float:
    return results.median(peer, lambda run: run.traffic.bytes_down)


def _has_steady_steps(results: Results) -> bool:
    return all(run.steady_seconds for runs in results.runs.values() for run in runs)


_NOT_HITS = ("misses", "bypasses", "errors", "timeouts")


def _without_a_server(peer: Peer, added_seconds: float) -> tuple[Target, Target]:
    return (
        Target(
            f"From the {peer.value}: time added to the server's first step",
            needs=(Peer.FRESH, peer),
            figure=lambda results: _excess(results, peer, Peer.FRESH, "first_step_seconds"),
            compare=le,
            bound=added_seconds,
            template="{:.2f} s",
        ),
        Target(
            f"From the {peer.value}: memory added to the server's",
            needs=(Peer.FRESH, peer),
            figure=lambda results: _added_megabytes(results, peer, Peer.FRESH),
            compare=le,
            bound=20,
            template="{:.1f} MB",
        ),
    )


def _claim_of(peer: Peer, stock: Peer) -> Target:
    def error(results: Results) -> float:
        claimed = results.median(peer, lambda run: (run.client or {})["saved_seconds"])
        return abs(claimed / _excess(results, stock, peer, "first_step_seconds") - 1)

    title = f"{peer.value.capitalize()} machine: error in the time that it says it saved"
    return Target(
        title, needs=(peer, stock), figure=error, compare=le, bound=0.25, template="{:.0%}"
    )


TARGETS = (
    _claim_of(Peer.FRESH, Peer.NO_CACHE),
    _claim_of(Peer.WARM, Peer.WARM_DISK),
    Target(
        "Fresh machine: lookups that did not hit, worst run",
        needs=(Peer.FRESH,),
        figure=lambda results: _worst_count(results, Peer.FRESH, *_NOT_HITS),
        compare=le,
        bound=0,
        template="{:.0f}",
    ),
    Target(
        "Fresh machine: compiler builds, worst run",
        needs=(Peer.FRESH,),
        figure=lambda results: max(run.builds for run in results.runs[Peer.FRESH]),
        compare=le,
        bound=0,
        template="{:.0f}",
    ),
    Target(
        "Fresh machine: frames traced, worst run",
        needs=(Peer.FRESH,),
        figure=lambda results: max(run.frames_traced for run in results.runs[Peer.FRESH]),
        compare=le,
        bound=0,
        template="{:.0f}",
    ),
    Target(
        "Fresh machine: kernels benchmarked, worst run",
        needs=(Peer.FRESH,),
        figure=lambda results: max(run.kernels_timed for run in results.runs[Peer.FRESH]),
        compare=le,
        bound=0,
        template="{:.0f}",
        applies_to=attrgetter("on_gpu"),
    ),
    Target(
        "Fresh machine: speed-up over a warm disk",
        needs=(Peer.FRESH, Peer.WARM_DISK),
        figure=lambda results: speed_up(results, Peer.WARM_DISK),
        compare=ge,
        bound=3,
        template="{:.2f}x",
        applies_to=lambda results: results.workload != "titan",
    ),
    Target(
        "Fresh machine: speed-up over a warm disk",
        needs=(Peer.FRESH, Peer.WARM_DISK),
        figure=lambda results: speed_up(results, Peer.WARM_DISK),
        compare=ge,
        bound=5,
        template="{:.2f}x",
        applies_to=lambda results: results.workload == "titan",
    ),
    Target(
        "Fresh machine: first step, against eager's",
        needs=(Peer.FRESH, Peer.EAGER),
        figure=lambda results: _ratio(results, Peer.FRESH, Peer.EAGER, "first_step_seconds"),
        compare=le,
        bound=4,
        template="{:.2f}x",
        applies_to=lambda results: results.workload == "llama",
    ),
    Target(
        "Fresh machine: whole process, against eager's",
        needs=(Peer.FRESH, Peer.EAGER),
        figure=lambda results: _ratio(results, Peer.FRESH, Peer.EAGER, "process_seconds"),
        compare=le,
        bound=1.7,
        template="{:.2f}x",
        applies_to=lambda results: results.workload == "plain",
    ),
    Target(
        "Fresh machine: speed-up over the better remote peer",
        needs=(Peer.FRESH, Peer.REDIS, Peer.MEGA_CACHE),
        figure=lambda results: speed_up(results, Peer.REDIS, Peer.MEGA_CACHE),
        compare=ge,
        bound=10,
        template="{:.2f}x",
    ),
    Target(
        "Fresh machine: seconds that the process gains, per second that its first step does",
        needs=(Peer.FRESH, Peer.WARM_DISK),
        figure=_process_gain_share,
        compare=ge,
        bound=1,
        template="{:.2f}",
    ),
    Target(
        "Fresh machine: steady step, against a warm disk's",
        needs=(Peer.FRESH, Peer.WARM_DISK),
        figure=lambda results: _ratio(results, Peer.FRESH, Peer.WARM_DISK, "steady_seconds"),
        compare=le,
        bound=1,
        template="{:.2f}x",
        applies_to=_has_steady_steps,
    ),
    *_without_a_server(Peer.FOLDER, 0.0),
    *_without_a_server(Peer.ARCHIVE, 0.0),
    *_without_a_server(Peer.BUCKET, 0.3),
    Target(
        "Distant server: time added to the first step",
        needs=(Peer.FRESH, Peer.DISTANT),
        figure=lambda results: _excess(results, Peer.DISTANT, Peer.FRESH, "first_step_seconds"),
        compare=le,
        bound=0.3,
        template="{:.2f} s",
    ),
    Target(
        "Fresh machine: time spent on keys",
        needs=(Peer.FRESH,),
        figure=lambda results: _share_of_first_step(results, Peer.FRESH, "key_seconds"),
        compare=lt,
        bound=0.03,
        template="{:.1%}",
    ),
    Target(
        "Fresh machine: download, as a share of Mega-Cache's",
        needs=(Peer.FRESH, Peer.MEGA_CACHE),
        figure=lambda results: (
            _downloaded(results, Peer.FRESH) / _downloaded(results, Peer.MEGA_CACHE)
        ),
        compare=le,
        bound=1 / 3,
        template="{:.1%}",
    ),
    Target(
        "Fresh machine: memory added to a warm disk's",
        needs=(Peer.FRESH, Peer.WARM_DISK),
        figure=lambda results: _added_megabytes(results, Peer.FRESH, Peer.WARM_DISK),
        compare=lt,
        bound=50,
        template="{:.1f} MB",
    ),
    Target(
        "Cold run: time spent in the client",
        needs=(Peer.COLD,),
        figure=lambda results: _share_of_first_step(results, Peer.COLD, "client_seconds"),
        compare=le,
        bound=0.05,
        template="{:.1%}",
    ),
    Target(
        "Cold run: first step, against no cache's",
        needs=(Peer.COLD, Peer.NO_CACHE),
        figure=lambda results: _ratio(results, Peer.COLD, Peer.NO_CACHE, "first_step_seconds"),
        compare=le,
        bound=1.1,
        template="{:.2f}x",
    ),
    Target(
        "Cold run: memory added to no cache's",
        needs=(Peer.COLD, Peer.NO_CACHE),
        figure=lambda results: _added_megabytes(results, Peer.COLD, Peer.NO_CACHE),
        compare=lt,
        bound=50,
        template="{:.1f} MB",
    ),
    Target(
        "Verify mode: false alarms and misses, worst run",
        needs=(Peer.VERIFY,),
        figure=lambda results: _worst_count(results, Peer.VERIFY, "mismatches", "misses"),
        compare=le,
        bound=0,
        template="{:.0f}",
    ),
)
