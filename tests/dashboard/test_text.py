"""Users' text stays text: on every view, in addresses and in exports."""

import pytest
from playwright.sync_api import expect

from compile_cache_service.reports.csv_export import as_text
from tests.dashboard.pages import card, compiled, export, go_to, overflow, report, rows, visit

TEXTS = {
    "markup": '"><img src=x onerror=alert(1)><script>alert(1)</script>&amp;',
    "address": "a/../b?c=1&name=d#e%2F+ 训练 ${f} \u202eg",
    "long": "W" * 190,
}


@pytest.mark.parametrize("text", TEXTS.values(), ids=TEXTS)
def test_names_and_parts_are_shown_as_they_were_sent(page, client, text):
    client.store(
        "old", function=text, job=text, parts={text: "before"}, dependencies={text: {text: text}}
    )
    events = compiled("miss", "new", 9, function=text, parts={text: text})
    events += compiled("bypass", None, 1, function=text, reason=text, remedy=text)
    report(client, events, job=text, host=text, torch_version=text)

    def shows_only_text():
        assert page.locator("main img, main script").count() == 0
        assert overflow(page) == 0

    visit(page, client)
    expect(card(page, "Costliest misses")).to_contain_text(text)
    shows_only_text()

    go_to(page, "Jobs")
    page.get_by_role("searchbox").fill(text)
    page.wait_for_url(lambda url: "q=" in url)
    page.get_by_role("link", name=text).click()
    page.reload()
    expect(page.get_by_role("heading", level=1)).to_have_text(text)
    expect(rows(page, "Key parts that differ").locator("th, td")).to_have_text(
        [text, "before", text]
    )
    expect(rows(page, "Ranks")).to_contain_text([text])
    page.locator(".cause").nth(1).click()
    expect(page.locator(".remedy").last).to_have_text(f"To cache it{text}")
    shows_only_text()

    page.get_by_role("link", name="Its entries").click()
    rows(page, "Entries").get_by_role("link", name=text).click()
    page.get_by_text("1 dependency").click()
    expect(rows(page, text).locator("th, td")).to_have_text([text, text])
    shows_only_text()


def test_no_export_holds_a_formula(page, client):
    texts = ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1", "x;=1+1;", "1e5", "2.10", 'say "a",\nb']
    for text in texts:
        client.store(text, function=text)
    report(client, compiled("bypass", None, 1, function="=1", reason="=1"), job="=1", host="=1")

    visit(page, client, "entries")
    exported = [row["function"] for row in export(page, "entries")]
    marked = [f"'{text}" for text in texts[:5]]
    marked += ["'\t'=1", "x;'=1+1;", "'1e5", "'2.10", texts[-1]]
    assert exported[::-1] == marked == list(map(as_text, texts))

    go_to(page, "Jobs")
    files = [export(page, "jobs")]
    page.get_by_role("link", name="=1").click()
    files += [export(page, "timeline"), export(page, "ranks")]
    go_to(page, "Why it missed")
    expect(page.locator(".cause")).to_have_count(1)
    files.append(export(page, "causes"))
    for [row] in files:
        assert "'=1" in row.values()
        assert "=1" not in row.values()
