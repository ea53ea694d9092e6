"""Ways to get to a view and to read it, and events for it to show."""

import csv
import time
from urllib.parse import urlencode

from compile_cache.protocol.entries import Source
from compile_cache.protocol.events import Report
from tests.service.protocol_client import event
from tests.service.reporting import costing


def visit(page, client, view="", **params):
    """Opens a view in the client's namespace."""
    page.goto(f"{client.url}/#/{view}?{urlencode({'namespace': client.namespace, **params})}")


def go_to(page, view):
    page.get_by_role("navigation", name="Views").get_by_role("link", name=view).click()


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def card(page, title):
    return page.get_by_role("region", name=title, exact=True)


def rows(page, table):
    return page.get_by_role("table", name=table, exact=True).locator("tbody tr")


def figure(page, label):
    titled = page.locator("dt").get_by_text(label, exact=True)
    return page.locator(".figure").filter(has=titled).locator(".figure-value")


def export(page, name):
    with page.expect_download() as download:
        button(page, f"Export {name} as CSV").click()
    assert download.value.suggested_filename == f"{name}.csv"
    with download.value.path().open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def overflow(page):
    """How many pixels of the page, or of a table in it, lie beyond the right edge."""
    return page.evaluate(
        """Math.max(...[...document.querySelectorAll("html, .table-frame")]
            .map((each) => each.scrollWidth - each.clientWidth))"""
    )


def compiled(outcome, name, cost, **fields):
    return list(costing(event(outcome, name, **fields), cost))


def report(client, events, started=None, **source):
    started = time.time() - 5 if started is None else started
    client.post("events", Report(Source(**{"job": "train", **source}), events, started), 204)
