"""Real torchrun jobs, as the screens show them on two replicas that share Redis and S3."""

import re

import pytest
from playwright.sync_api import expect

from tests.dashboard.pages import card, figure, go_to, rows
from tests.support.machines import Machine
from tests.support.servers import Server, redis_server, shared_seaweedfs

pytestmark = pytest.mark.xdist_group("dashboard-launches")

PROGRAM = """
    import os, time
    from pathlib import Path

    def attention(tokens):
        return tokens.t() @ tokens

    torch.set_num_threads(1)  # as torchrun does
    rank, done = int(os.environ.get("RANK", 0)), Path("done")
    is_odd = rank == 0 and "odd" in sys.argv
    while is_odd and not done.exists():
        time.sleep(0.1)
    torch.compile(attention)(torch.ones(8 if is_odd else 4, 4))
    done.touch()
    report()
"""


@pytest.fixture(scope="module")
def replicas(browser, pytestconfig, tmp_path_factory, shared_environment):
    """The script runs alone, then on two ranks, and then with rank 0 late and on a longer input."""
    folder = tmp_path_factory.mktemp("dashboard-launches")
    s3 = shared_seaweedfs(pytestconfig, tmp_path_factory)
    with redis_server(folder / "redis") as redis:
        args = s3.serve_args(redis)
        with Server(folder / "a", *args) as first, Server(folder / "b", *args) as second:
            alone, healthy, odd = (
                Machine(folder / name, shared_environment | {"COMPILE_CACHE_URL": server.url})
                for name, server in [("alone", first), ("healthy", second), ("odd", first)]
            )
            runs = [alone.run(PROGRAM), *healthy.run_ranks(PROGRAM), *odd.run_ranks(PROGRAM, "odd")]
            assert [run.report["stats"]["functions_served"] for run in runs] == [0, 1, 1, 0, 1]
            yield first, second


@pytest.fixture(params=[0, 1], ids=["one replica", "the other"])
def url(request, replicas):
    return replicas[request.param].url


def test_each_launch_is_a_run_under_its_scripts_name(page, url):
    page.goto(f"{url}/#/jobs")
    page.get_by_role("searchbox").fill("job.py")
    expect(rows(page, "Jobs")).to_have_text(
        [
            re.compile(r"#3.*1 rank disagrees.*2 ranks.*1 of 2", re.DOTALL),
            re.compile(r"^(?!.*disagree).*#2.*2 ranks.*2 of 2", re.DOTALL),
            re.compile(r"#1.*1 rank\b.*0 of 1", re.DOTALL),
        ]
    )


def test_the_rank_that_cost_the_time_is_named_with_its_one_cause(page, url):
    page.goto(f"{url}/#/job?name=job.py&in=default")
    summary = card(page, "Summary")
    expect(summary).to_contain_text("Rank 0 compiled what other ranks did not have to.")
    expect(summary).to_contain_text(re.compile(r"tokens.*\[8, 4\].*\[4, 4\]"))
    expect(figure(page, "Functions served")).to_have_text("1 of 2")
    expect(card(page, "Why it missed").locator(".cause")).to_have_count(1)
    expect(card(page, "Why it missed")).to_contain_text(re.compile(r"job\.py:\d+"))


def test_a_cause_leads_to_the_run_that_had_it(page, url):
    page.goto(f"{url}/#/misses?open=none")
    cause = page.locator(".causes > li").filter(has_text="Compiled for the first time").first
    cause.get_by_role("button").click()
    cause.get_by_role("link", name="job.py").click()
    expect(page.get_by_label("Run", exact=True)).to_have_value("1")


def test_the_overview_and_entries_are_the_same_on_each(page, url):
    page.goto(url)
    expect(figure(page, "Functions served")).to_have_text("3 of 5")
    expect(card(page, "Service").get_by_text("healthy")).to_have_count(2)
    go_to(page, "Entries")
    page.get_by_label("Layer").select_option("fx")
    expect(rows(page, "Entries").get_by_role("link")).to_have_text(["attention"] * 2)
