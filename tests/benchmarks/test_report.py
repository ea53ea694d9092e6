from benchmarks.measure import Run
from benchmarks.peers import Peer
from benchmarks.proxy import Traffic
from benchmarks.report import depth_verdict, markdown
from benchmarks.results import Results


def make_run(seconds, *, builds=0, megabytes=400, down=0, loss=0.0, **client):
    return Run(
        first_step_seconds=seconds,
        process_seconds=seconds + 3,
        steady_seconds=0.1,
        losses=[loss],
        graphs_compiled=0,
        builds=builds,
        peak_memory_bytes=megabytes * 10**6,
        client=dict.fromkeys(("misses", "bypasses", "errors", "timeouts"), 0) | client,
        traffic=Traffic(bytes_down=down),
    )


def rows(results):
    lines = [line for line in markdown(results).splitlines() if line.startswith("|")]
    cells = [[cell.strip() for cell in line.strip("|").split("|")] for line in lines]
    return {row[0]: row[1:] for row in cells}


def test_targets_are_judged_on_medians():
    fresh = [
        make_run(
            seconds,
            builds=builds,
            megabytes=410,
            down=300,
            key_seconds=0.1,
            errors=builds,
            saved_seconds=49,
        )
        for seconds, builds in [(4, 0), (50, 1), (5, 0)]
    ]
    runs = {
        Peer.NO_CACHE: [make_run(40)],
        Peer.COLD: [make_run(40, megabytes=450, client_seconds=2)],
        Peer.FRESH: fresh,
        Peer.WARM_DISK: [make_run(6)],
        Peer.DISTANT: [make_run(5.5)],
        Peer.VERIFY: [make_run(40, mismatches=2)],
        Peer.REDIS: [make_run(30)],
        Peer.MEGA_CACHE: [make_run(17, down=900)],
    }
    table = rows(Results("llama", runs, stock_losses=[0.0]))

    assert table["This cache, fresh machine"][:2] == ["5.00 (4.0 to 50.0)", "8.00"]
    assert {title: (row[0], row[2]) for title, row in table.items() if ": " in title} == {
        "Fresh machine: error in the time that it says it saved": ("40%", "**not met**"),
        "Fresh machine: lookups that did not hit, worst run": ("1", "**not met**"),
        "Fresh machine: compiler builds, worst run": ("1", "**not met**"),
        "Verify mode: false alarms and misses, worst run": ("2", "**not met**"),
        "Fresh machine: speed-up over a warm disk": ("1.20x", "**not met**"),
        "Fresh machine: frames traced, worst run": ("0", "met"),
        "Fresh machine: seconds that the process gains, per second that its first step does": (
            "1.00",
            "met",
        ),
        "Fresh machine: steady step, against a warm disk's": ("1.00x", "met"),
        "Distant server: time added to the first step": ("0.50 s", "**not met**"),
        "Cold run: first step, against no cache's": ("1.00x", "met"),
        "Fresh machine: speed-up over the better remote peer": ("3.40x", "**not met**"),
        "Fresh machine: time spent on keys": ("2.0%", "met"),
        "Fresh machine: download, as a share of Mega-Cache's": ("33.3%", "met"),
        "Fresh machine: memory added to a warm disk's": ("10.0 MB", "met"),
        "Cold run: time spent in the client": ("5.0%", "met"),
        "Cold run: memory added to no cache's": ("50.0 MB", "**not met**"),
    }


def test_what_was_not_run_is_not_judged():
    table = rows(Results("mlp", {Peer.COLD: [make_run(10, client_seconds=1)]}))

    assert table["This cache, cold"][-1] == "not compared"
    assert [title for title in table if ": " in title] == ["Cold run: time spent in the client"]


def test_one_differing_bit_in_one_run_is_reported():
    runs = {Peer.REDIS: [make_run(1)], Peer.WARM_DISK: [make_run(1), make_run(1, loss=-0.0)]}
    table = rows(Results("mlp", runs, stock_losses=[0.0]))

    assert table["PyTorch's Redis cache"][-1] == "identical"
    assert table["Warm local disk"][-1] == "**different**"


def test_the_lead_is_compared_between_depths():
    def results(name, warm):
        return Results(name, {Peer.FRESH: [make_run(2)], Peer.WARM_DISK: [make_run(warm)]})

    assert depth_verdict([results("llama", 8)]) == ""
    assert depth_verdict([results("llama", 8), results("llama-deep", 6)]).endswith(
        "3.00x, against 4.00x: **not met**."
    )
