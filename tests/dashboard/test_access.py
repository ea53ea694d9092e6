"""Signing in, what a token may see, and what an admin may do."""

import uuid

import pytest
from playwright.sync_api import expect

from tests.dashboard.pages import button, card, export, figure, go_to, rows, visit
from tests.service.protocol_client import Client, event, key
from tests.support.servers import Server

SECRET = "the-dashboard-tests-secret"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("guarded"), COMPILE_CACHE_ADMIN_TOKEN=SECRET) as server:
        yield server


@pytest.fixture
def ours(server):
    return Client(server.url, f"ours-{uuid.uuid4().hex[:8]}", SECRET)


@pytest.fixture
def theirs(ours):
    return Client(ours.url, ours.namespace.replace("ours", "theirs"), SECRET)


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")


def stored(client):
    return sorted(
        entry["function"]
        for entry in client.query("entries", namespace=client.namespace)["entries"]
    )


def test_a_reader_sees_its_namespace_alone_and_no_admins_button(page, ours, theirs):
    for client, saved in [(ours, 3), (theirs, 50)]:
        client.store("a", function=client.namespace)
        client.report(event("hit", "a", saved_seconds=saved), job=client.namespace)
    token = ours.holder_of("read").token
    addresses = []
    page.on("request", lambda request: addresses.append(request.url))

    page.goto(ours.url)
    sign_in(page, "naïve 令牌")
    expect(page.get_by_role("alert")).to_contain_text("not a token")
    with page.expect_response(lambda response: "authorization" in response.request.headers):
        sign_in(page, "a-wrong-token")
    expect(page.get_by_role("alert")).not_to_contain_text("not a token")
    sign_in(page, f" Bearer {token} ")
    expect(figure(page, "Compile time saved")).to_have_text("3.0 s")
    namespaces = page.get_by_label("Namespace", exact=True).locator("option")
    expect(namespaces).to_have_text(["All namespaces", ours.namespace])
    go_to(page, "Jobs")
    assert [row["job"] for row in export(page, "jobs")] == [ours.namespace]
    go_to(page, "Entries")
    expect(rows(page, "Entries").get_by_role("link")).to_have_text([ours.namespace])
    expect(button(page, "Purge…")).to_have_count(0)
    rows(page, "Entries").get_by_role("link").click()
    expect(card(page, "Variants")).to_contain_text("bootstrap")
    expect(button(page, "Pin")).to_have_count(0)

    visit(page, theirs, "entries")
    expect(page.get_by_role("alert")).to_contain_text(theirs.namespace)
    expect(rows(page, "Entries")).to_have_count(0)
    assert not [address for address in [*addresses, page.url] if token in address]


def test_a_token_stays_in_its_tab_unless_asked_and_goes_on_signing_out(page, ours):
    page.goto(ours.url)
    sign_in(page, SECRET)
    expect(button(page, "Sign out")).to_be_visible()
    other = page.context.new_page()
    other.goto(ours.url)
    other.get_by_label("Stay signed in").check()
    sign_in(other, SECRET)
    expect(button(other, "Sign out")).to_be_visible()

    third = page.context.new_page()
    third.goto(ours.url)
    button(third, "Sign out").click()
    for tab in (page, other, third):
        expect(tab.get_by_label("Token")).to_be_visible()
        assert SECRET not in tab.evaluate("JSON.stringify([localStorage, sessionStorage])")


@pytest.mark.parametrize("is_paused", [False, True])
def test_a_revoked_token_loses_the_page(page, ours, is_paused):
    ours.store("a")
    token = ours.issue(ours.namespace, {ours.namespace: "read"})
    visit(page, ours, "entries")
    sign_in(page, token)
    expect(rows(page, "Entries")).to_have_count(1)
    if is_paused:
        button(page, "Live").click()
    ours.admin("tokens/revoke", name=ours.namespace)
    page.keyboard.press("2" if is_paused else "r")
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    expect(rows(page, "Entries")).to_have_count(0)


def test_an_admin_pins_previews_and_purges_one_entry(page, ours, theirs):
    for client in (ours, theirs):
        client.store("a", function="doomed")
    ours.store("b", function="kept")
    visit(page, ours, "entry", **{"in": ours.namespace, "kind": "fx", "key": key("a")})
    sign_in(page, SECRET)
    button(page, "Pin").click()
    expect(page.get_by_text("pinned", exact=True)).to_be_visible()

    dialog = page.get_by_role("dialog")
    button(page, "Purge…").click()
    expect(dialog).to_contain_text("1 entry (1 variant, 1 byte) would be purged.")
    expect(dialog).to_contain_text("1 of them is pinned")
    button(dialog, "Cancel").click()
    expect(button(page, "Purge…")).to_be_focused()
    assert stored(ours) == ["doomed", "kept"]

    button(page, "Purge…").click()
    button(dialog, "Purge 1 entry").click()
    expect(dialog).to_contain_text("Purged 1 entry")
    page.keyboard.press("Escape")
    expect(rows(page, "Removals")).to_contain_text(["purged"])
    assert (stored(ours), stored(theirs)) == (["kept"], ["doomed"])


def test_a_purge_by_filter_takes_what_its_preview_showed(page, ours, theirs):
    for client in (ours, theirs):
        for name, job in [("a", "nightly"), ("b", "nightly"), ("c", "release")]:
            client.store(name, function=name, job=job)
    page.goto(f"{ours.url}/#/entries")
    sign_in(page, ours.issue(ours.namespace, {ours.namespace: "admin", theirs.namespace: "read"}))
    expect(rows(page, "Entries")).to_have_count(6)

    button(page, "Purge…").click()
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text("You may not purge in all namespaces.")
    page.keyboard.press("Escape")
    page.get_by_label("Namespace", exact=True).select_option(ours.namespace)
    button(page, "Purge…").click()
    expect(dialog.locator("select").first.locator("option")).to_have_text([ours.namespace])
    expect(rows(page, "What would be purged")).to_have_count(3)
    dialog.get_by_label("Job").fill("no such job")
    expect(dialog).to_contain_text("Nothing matches.")
    expect(button(dialog, "Purge")).to_be_disabled()
    dialog.get_by_label("Job").fill(" Nightly ")
    expect(rows(page, "What would be purged")).to_have_count(2)
    button(dialog, "Purge 2 entries").click()
    expect(rows(page, "Entries")).to_have_count(1)
    assert (stored(ours), stored(theirs)) == (["c"], ["a", "b", "c"])


def test_a_link_with_a_token_signs_in_and_leaves_the_address(page, ours):
    """`cachectl dashboard` prints such a link."""
    ours.report(event("hit", "a", saved_seconds=3))
    page.goto(f"{ours.url}/#token={ours.holder_of('read').token}")
    expect(figure(page, "Compile time saved")).to_have_text("3.0 s")
    assert "token" not in page.url
