"""The views, on what real jobs reported and stored."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.dashboard.compiles import JOBS, run_jobs
from tests.dashboard.pages import card, export, figure, go_to, overflow, rows
from tests.support.servers import Server

# So that the jobs run once, and not once in each of pytest's workers.
pytestmark = pytest.mark.xdist_group("dashboard-compiles")


@pytest.fixture(scope="module")
def server(browser, tmp_path_factory, shared_environment, zygotes):
    folder = tmp_path_factory.mktemp("dashboard-compiles")
    with Server(folder / "server") as server:
        server.runs = run_jobs(server.url, folder, shared_environment, zygotes[0])
        yield server


def open_job(page, server, name):
    page.goto(server.url)
    go_to(page, "Jobs")
    page.get_by_role("link", name=name, exact=True).first.click()


def test_the_overview_agrees_with_cachectl_and_with_the_jobs(page, server):
    stats = json.loads(server.cachectl("stats", "--since", "24h", "--json").stdout)
    outcomes = [event["outcome"] for run in server.runs for event in run.events()]
    assert stats["hits"] + stats["local_hits"] == outcomes.count("hit") > 0
    assert stats["bypasses"] == outcomes.count("bypass") > 0

    page.goto(server.url)
    expect(card(page, "Lookups").get_by_role("listitem")).to_have_text(
        [
            f"{name.replace('_', ' ').capitalize()} {stats[name]}"
            for name in ("hits", "local_hits", "misses", "bypasses", "errors", "timeouts")
        ]
    )
    expect(figure(page, "Compile time avoided")).to_have_text(f"{stats['avoided_share']:.1%}")
    expect(figure(page, "Functions served")).to_have_text("1 of 4")
    expect(page.get_by_role("link", name=f"{stats['entries']} entries")).to_be_visible()
    expect(rows(page, "Counts by layer")).to_have_count(len(stats["kinds"]))
    expect(card(page, "Service").get_by_text("healthy")).to_have_count(2)
    assert sum(int(row["misses"]) for row in export(page, "series")) == stats["misses"]

    page.get_by_role("button", name="Torch version").click()
    [version] = stats["torch_versions"]
    expect(rows(page, "Counts by torch version")).to_contain_text([version])
    assert stats["hits"] in [int(row["hits"]) for row in export(page, "stats")]


def test_a_slow_start_is_explained_two_clicks_from_the_front_page(page, server):
    open_job(page, server, "train")
    expect(card(page, "Summary")).to_contain_text(re.compile(r"This run spent .* compiling"))
    expect(card(page, "Summary")).to_contain_text("bfloat16 [4, 4] on cpu, was")
    difference = rows(page, "Key parts that differ").filter(has_text="argument x").first
    expect(difference.locator("mark")).to_have_text(["float32", "bfloat16"])
    expect(rows(page, "Timeline").filter(has_text="attention").first).to_contain_text("miss")
    assert {"aot", "fx"} <= {row["kind"] for row in export(page, "timeline")}

    page.get_by_label("Run", exact=True).select_option("1")
    expect(card(page, "Summary")).to_contain_text("Compiled for the first time")


def test_a_job_that_only_hit_says_so(page, server):
    open_job(page, server, "finetune")
    expect(card(page, "Summary")).to_contain_text("Every lookup hit")
    expect(figure(page, "Compile time avoided")).to_have_text("100.0%")
    expect(card(page, "Why it missed")).to_have_count(0)


def test_a_bypass_opens_to_its_remedy(page, server):
    [bypass] = server.runs[-1].events("aot")
    page.goto(f"{server.url}/#/misses?open=none")
    cause = page.locator(".causes > li").filter(has_text=bypass["reason"]).first
    cause.get_by_role("button").click()
    expect(cause).to_contain_text(f"To cache it{bypass['remedy']}")
    cause.get_by_role("link", name="evaluate").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("evaluate")


def test_an_entry_shows_its_writer_hits_parts_and_kernel(page, server):
    [stored] = server.runs[0].events("fx")
    page.goto(f"{server.url}/#/entries")
    page.get_by_role("searchbox").fill(f" {stored['key'][:10].upper()} ")
    expect(rows(page, "Entries")).to_have_count(1)
    rows(page, "Entries").get_by_role("cell").last.click()
    expect(page.get_by_role("heading", level=1)).to_have_text("attention")
    expect(figure(page, "Hits")).to_have_text("1")
    expect(card(page, "Variants").get_by_role("link", name="train")).to_be_visible()
    expect(card(page, "Key")).to_contain_text(stored["key"])
    page.get_by_role("searchbox").fill("Input 0 float")
    expect(rows(page, "Key parts")).to_have_text(["input 0float32"])
    expect(rows(page, "Needs").first).to_contain_text("cpp")


def test_every_view_fits_a_phone(page, server):
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(server.url)
    expect(card(page, "Costliest misses").get_by_role("listitem").first).to_be_visible()
    assert overflow(page) == 0
    go_to(page, "Jobs")
    expect(rows(page, "Jobs")).to_have_count(len(JOBS))
    assert overflow(page) == 0
    page.get_by_role("link", name="train").first.click()
    expect(rows(page, "Key parts that differ").first).to_be_visible()
    assert overflow(page) == 0
    go_to(page, "Entries")
    expect(rows(page, "Entries").first).to_be_visible()
    assert overflow(page) == 0
    rows(page, "Entries").get_by_role("link", name="attention").first.click()
    expect(card(page, "Variants")).to_be_visible()
    assert overflow(page) == 0
