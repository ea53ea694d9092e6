"""Reports as jobs send them, and the server's views of them."""

import csv
import io
from urllib.parse import urlencode

from msgspec import structs
from prometheus_client.parser import text_string_to_metric_families

from compile_cache.protocol.entries import Source
from compile_cache.protocol.events import Report
from tests.support.waiting import wait_until


def costing(event, seconds, nested=False):
    """The event and its sequel."""
    return event, structs.replace(event, compile_seconds=seconds, nested=nested, parts={})


def report(client, *events, job="train", rank=0, torch="2.13.0+cpu", started=0.0, **launch):
    source = Source(job=job, rank=rank, host=f"node{rank // 8}", torch_version=torch)
    client.post("events", Report(source, list(events), started, **launch), 204)


def view(client, route, **query):
    """Within the client's namespace, once every miss has been explained."""

    def settled():
        answer = client.query(route, namespace=client.namespace, **query)
        return None if answer.get("catching_up") else answer

    return wait_until(settled)


def sheet(client, name, **query):
    query = urlencode({"namespace": client.namespace, **query})
    response = client.request("GET", f"/v1/{name}.csv?{query}")
    assert (response.status, response.headers["Content-Type"]) == (200, "text/csv; charset=utf-8")
    return list(csv.DictReader(io.StringIO(response.data.decode("utf-8-sig"), newline="")))


def samples(client):
    response = client.request("GET", "/metrics")
    assert response.status == 200, response.data
    families = text_string_to_metric_families(response.data.decode())
    return [sample for family in families for sample in family.samples]


def metric(found, name, **labels):
    name = f"compile_cache_{name}"
    return sum(s.value for s in found if s.name == name and labels.items() <= s.labels.items())
