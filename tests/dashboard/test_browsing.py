"""Filters, paging, refreshing, the keyboard and themes."""

import re
import time

from playwright.sync_api import expect

from tests.dashboard.pages import button, card, compiled, export, figure, go_to, report, rows, visit
from tests.dashboard.proxy import prefix_proxy
from tests.service.protocol_client import Client, event


def test_an_empty_cache_shows_how_to_connect_until_a_job_does(page, client):
    visit(page, client, "jobs")
    page.get_by_role("link", name="Connect a job").click()
    expect(card(page, "Connect a job")).to_contain_text(
        f"export COMPILE_CACHE_URL={client.url}\nexport COMPILE_CACHE_NAMESPACE={client.namespace}"
    )
    client.report(event("hit", "a", saved_seconds=150))
    expect(figure(page, "Compile time saved")).to_have_text("2.5 min")
    expect(card(page, "Connect a job")).to_have_count(0)


def test_filters_live_in_the_address_and_follow_between_views(page, client):
    client.report(event("hit", "a", saved_seconds=3), job="today")
    old = time.time() - 3 * 86400
    report(client, [event("hit", "a", saved_seconds=4, time=old)], started=old, job="earlier")
    Client(client.url, f"{client.namespace}-other").report(event("hit", "a", saved_seconds=50))

    page.goto(client.url)
    page.get_by_label("Namespace", exact=True).select_option(client.namespace)
    expect(figure(page, "Compile time saved")).to_have_text("3.0 s")
    page.get_by_label("Time range").select_option("7d")
    expect(figure(page, "Compile time saved")).to_have_text("7.0 s")
    go_to(page, "Jobs")
    expect(rows(page, "Jobs")).to_have_count(2)
    page.get_by_role("searchbox").fill("EARL")
    expect(page).to_have_url(f"{client.url}/#/jobs?namespace={client.namespace}&since=7d&q=EARL")
    page.reload()
    expect(rows(page, "Jobs")).to_contain_text(["earlier"])
    expect(page.get_by_role("searchbox")).to_have_value("EARL")
    assert [row["job"] for row in export(page, "jobs")] == ["earlier"]
    page.go_back()
    page.go_back()
    expect(figure(page, "Compile time saved")).to_have_text("3.0 s")


def test_an_address_typed_by_hand_works_or_says_what_is_wrong(page, client):
    client.report(event("hit", "a"))
    page.goto(f"{client.url}/#Jobs/?namespace={client.namespace.upper()}&since=7D&page=x")
    expect(rows(page, "Jobs")).to_have_count(1)
    expect(page.get_by_label("Time range")).to_have_value("7d")
    visit(page, client, "jobs", namespace="no spaces")
    expect(page.get_by_role("alert")).to_contain_text("must be 1 to 63 letters")
    visit(page, client, "entry", key="abc123")
    expect(page.get_by_text("Nothing is stored under this key")).to_be_visible()
    visit(page, client, "constructor")
    expect(page.get_by_text("There is no such page")).to_be_visible()


def test_entries_page_both_ways_and_export_whole(page, client):
    names = [f"layer_{number:02}" for number in range(60)]
    for name in names:
        client.store(name, function=name)
    visit(page, client, "entries")
    links = rows(page, "Entries").get_by_role("link")
    newest = names[::-1]
    expect(links).to_have_text(newest[:25])
    for press, shown in [("Next", newest[25:50]), ("Next", newest[50:])]:
        button(page, press).click()
        expect(links).to_have_text(shown)
    expect(button(page, "Next")).to_be_disabled()
    button(page, "Previous").click()
    expect(links).to_have_text(newest[25:50])
    assert [row["function"] for row in export(page, "entries")] == newest

    page.get_by_role("searchbox").fill("Layer_5")
    expect(links).to_have_text(newest[:10])
    page.get_by_label("Layer").select_option("cpp")
    page.get_by_role("link", name="Clear the filters").click()
    expect(links).to_have_text(newest[:25])
    expect(page.get_by_role("searchbox")).to_have_value("")


def test_entries_sort_by_a_heading_and_keep_their_place(page, client):
    sizes = {f"layer_{number:02}": 1 + number * 7 % 30 for number in range(30)}
    for name, size in sizes.items():
        client.store(name, b"x" * size, function=name, job="nightly" if size == 1 else "train")
    visit(page, client, "entries")
    links, by_size = rows(page, "Entries").get_by_role("link"), sorted(sizes, key=sizes.get)
    button(page, "Size").click()
    expect(links).to_have_text(by_size[::-1][:25])
    button(page, "Size").click()
    expect(links).to_have_text(by_size[:25])
    button(page, "Function").click()
    button(page, "Next").click()
    page.reload()
    expect(links).to_have_text(sorted(sizes)[25:])
    expect(page.get_by_text("of 30 entries")).to_be_visible()
    links.first.click()
    page.get_by_role("main").get_by_role("link", name="Entries").click()
    expect(links).to_have_text(sorted(sizes)[25:])

    visit(page, client, "entries", by="job", q="night")
    expect(links).to_have_text(["layer_00"])


def test_purge_opens_on_exactly_what_a_search_shows(page, client):
    for name in ("attention", "attend", "loss"):
        client.store(name, function=name)
    visit(page, client, "entries", q="atten")
    expect(rows(page, "Entries")).to_have_count(2)
    button(page, "Purge…").click()
    button(page.get_by_role("dialog"), "Purge 2 entries").click()
    expect(page.get_by_role("dialog")).to_contain_text("Purged 2 entries")
    left = client.query("entries", namespace=client.namespace)["entries"]
    assert [entry["function"] for entry in left] == ["loss"]


def test_a_range_longer_than_what_is_kept_says_so(page, client):
    client.report(event("hit", "a"))
    for view in ("jobs", "misses"):
        visit(page, client, view, since="30d")
        expect(page.get_by_text("are kept for only 7 days")).to_be_visible()
    expect(page.get_by_text("Nothing missed in this range")).to_have_count(0)


def test_an_actions_error_goes_when_the_server_returns(page, own_server):
    client = Client(own_server.url)
    client.store("a")
    visit(page, client, "entries")
    expect(rows(page, "Entries")).to_have_count(1)
    own_server.stop()
    button(page, "Export entries as CSV").click()
    expect(page.get_by_text("No export")).to_be_visible()
    button(page, "Purge…").click()
    expect(page.get_by_role("dialog")).to_contain_text("cannot be reached")
    own_server.start()
    expect(button(page, "Purge 1 entry")).to_be_enabled()
    expect(page.get_by_text("cannot be reached")).to_have_count(0)


def test_causes_are_ranked_by_cost_and_paged(page, client):
    reasons = [f"it uses the hook {letter}" for letter in "abcdefghijklmnopqrstuvwxyz"]
    for cost, reason in enumerate(reasons, 1):
        client.report(*compiled("bypass", None, cost, reason=reason, remedy="remove it"))
    visit(page, client, "misses")
    expect(page.locator(".cause")).to_contain_text(reasons[:0:-1])
    expect(page.locator(".cause").first).to_contain_text("26.0 s")
    button(page, "Next").click()
    expect(page.locator(".cause")).to_contain_text(reasons[:1])
    expect(page.get_by_text("26–26 of 26 causes")).to_be_visible()  # noqa: RUF001
    assert len(export(page, "causes")) == 26


def test_a_rank_that_disagrees_stands_out(page, client):
    started = time.time() - 60
    for rank in range(16):
        events = compiled("miss", "odd", 42) if rank == 11 else [event("hit", "usual")]
        report(client, events, started, rank=rank, host=f"node-{rank // 8}")
    visit(page, client, "jobs")
    expect(rows(page, "Jobs")).to_contain_text(["1 rank disagrees"])
    page.get_by_role("link", name="train").click()
    expect(card(page, "Summary")).to_contain_text("The slowest rank spent 42.0 s compiling.")
    expect(card(page, "Summary")).to_contain_text(
        "Rank 11 compiled what other ranks did not have to."
    )
    expect(page.locator(".squares .hit")).to_have_count(15)
    expect(page.locator(".squares .error")).to_have_count(1)
    expect(rows(page, "Ranks").first).to_contain_text("node-1disagrees")
    expect(rows(page, "Timeline")).to_have_count(2)
    page.get_by_role("link", name="Show the timeline of rank 11").click()
    expect(rows(page, "Timeline")).to_have_text([re.compile("miss.*rank 11.*42.0 s")])
    assert len(export(page, "ranks")) == 16


def test_a_late_recompile_leaves_the_start_of_the_timeline_readable(page, client):
    started = time.time() - 5 * 3600
    events = compiled("miss", "a", 30, time=started) + compiled("miss", "b", 30, function="loss")
    report(client, events, started)
    visit(page, client, "job", name="train", **{"in": client.namespace})
    expect(rows(page, "Timeline").last).to_contain_text("+5.0 h")
    first, last = (bar.bounding_box() for bar in page.locator(".bar").all())
    assert first["width"] > 50
    assert first["x"] + first["width"] < last["x"]


def test_a_charts_bars_add_up_and_turn_into_rates(page, client):
    now = time.time()
    client.report(*[event("hit", "a", time=now)] * 3, event("error", "a", time=now))
    visit(page, client)
    chart = page.get_by_role("group", name="Lookups. The arrow keys")

    def read_every_bar():
        chart.press("Home")
        return chart.evaluate(
            """async (chart) => {
                const seen = new Set();
                for (let presses = 0; presses < 80; presses++) {
                    await new Promise((resolve) => queueMicrotask(() => queueMicrotask(resolve)));
                    seen.add(chart.querySelector(".tooltip b").textContent);
                    chart.dispatchEvent(new KeyboardEvent("keydown", { key: "ArrowRight" }));
                }
                return [...seen].sort();
            }"""
        )

    assert read_every_bar() == ["0", "3"]
    button(page, "Rate").click()
    expect(card(page, "Lookups").get_by_role("listitem").first).to_have_text("Hits 75.0%")
    assert read_every_bar() == ["0.0%", "75.0%"]


def test_a_refresh_moves_neither_the_focus_nor_the_page(page, client):
    for number in range(24):
        client.report(event("hit", "a", time=time.time() - 60 + number), job=f"job-{number:02}")
    page.set_viewport_size({"width": 1280, "height": 400})
    visit(page, client, "jobs")
    followed = page.get_by_role("link", name="job-10")
    followed.focus()
    scrolled = page.evaluate("scrollY")
    assert scrolled > 0

    client.report(event("hit", "a"), job="job-10")
    expect(rows(page, "Jobs").first).to_contain_text("job-10")
    expect(followed).to_be_focused()
    assert page.evaluate("scrollY") == scrolled


def test_a_pause_stops_the_requests_until_it_ends(page, client):
    page.clock.install()
    client.report(event("hit", "a"), job="first")
    visit(page, client, "jobs")
    expect(rows(page, "Jobs")).to_have_count(1)
    button(page, "Live").click()
    expect(button(page, "Paused")).to_be_visible()
    page.evaluate(
        "{ const real = fetch; window.asked = 0; fetch = (...all) => (asked++, real(...all)); 0 }"
    )
    client.report(event("hit", "a"), job="second")
    page.clock.run_for(6000)
    assert page.evaluate("asked") == 0
    button(page, "Paused").click()
    expect(rows(page, "Jobs")).to_have_count(2)


def test_it_says_when_the_server_is_unreachable_and_recovers(page, own_server):
    client = Client(own_server.url)
    client.report(event("hit", "a", saved_seconds=3))
    visit(page, client)
    expect(figure(page, "Compile time saved")).to_have_text("3.0 s")
    own_server.stop()
    page.keyboard.press("r")
    expect(page.get_by_role("alert")).to_contain_text("The server cannot be reached.")
    expect(figure(page, "Compile time saved")).to_have_text("3.0 s")
    own_server.start()
    client.report(event("hit", "a", saved_seconds=4))
    expect(figure(page, "Compile time saved")).to_have_text("7.0 s")
    expect(page.get_by_role("alert")).to_have_count(0)


def test_the_keyboard_alone_reaches_a_cause(page, client):
    client.report(*compiled("bypass", None, 9, reason="it has a hook", remedy="drop it"), job="j2")
    client.report(event("hit", "a"), job="other")
    visit(page, client)
    expect(card(page, "Lookups")).to_be_visible()
    page.keyboard.press("2")
    expect(rows(page, "Jobs")).to_have_count(2)
    page.keyboard.press("/")
    page.keyboard.type("j2")
    expect(page).to_have_url(re.compile("q=j2"))
    expect(rows(page, "Jobs")).to_have_count(1)
    for key in ("Tab", "j", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_text("drop it")).to_be_visible()
    for key in ("j", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_text("drop it")).to_have_count(0)
    page.keyboard.press("?")
    expect(page.get_by_role("dialog")).to_contain_text("Next row")
    page.keyboard.press("Escape")
    expect(page.get_by_role("dialog")).to_have_count(0)
    expect(page.locator(".cause")).to_be_focused()


def test_the_theme_follows_the_system_until_one_is_chosen(page, client):
    client.report(event("hit", "a"))
    visit(page, client)
    expect(page.locator("canvas")).to_have_count(2)
    root = page.locator("html")
    expect(root).to_have_css("color-scheme", "light")
    page.emulate_media(color_scheme="dark")
    expect(root).to_have_css("color-scheme", "dark")
    button(page, "Use the light theme").click()
    page.reload()
    expect(button(page, "Use the dark theme")).to_be_visible()
    expect(root).to_have_css("color-scheme", "light")


def test_it_works_under_a_proxys_prefix(page, client):
    with prefix_proxy(client.url, "/tools/cache") as url:
        visit(page, Client(url, client.namespace))
        expect(card(page, "Connect a job")).to_contain_text(f"COMPILE_CACHE_URL={url}\n")
        client.store("a")
        go_to(page, "Entries")
        page.get_by_role("link", name="forward").click()
        button(page, "Pin").click()
        expect(button(page, "Unpin")).to_be_visible()
    assert [
        entry["pinned"] for entry in client.query("entries", namespace=client.namespace)["entries"]
    ] == [True]
