"""The alerts and the Grafana board, against promtool and a real /metrics."""

import json
import re
from collections import defaultdict

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.deploy.processes import DEPLOY, output_of
from tests.service.protocol_client import Client, event, ref
from tests.support.servers import Server

FOLDER = DEPLOY / "monitoring"
RULES = yaml.safe_load((FOLDER / "alerts.yml").read_text())["groups"][0]["rules"]
BOARD = json.loads((FOLDER / "grafana.json").read_text())
QUERIES = [target["expr"] for panel in BOARD["panels"] for target in panel["targets"]]


def test_each_alert_fires_when_it_should_and_not_before():
    assert "SUCCESS" in output_of("promtool", "test", "rules", FOLDER / "alerts_test.yml")
    cases = yaml.safe_load((FOLDER / "alerts_test.yml").read_text())["tests"]
    tried = {(t["alertname"], bool(t["exp_alerts"])) for c in cases for t in c["alert_rule_test"]}
    assert tried == {(rule["alert"], fires) for rule in RULES for fires in (False, True)}


def test_the_boards_queries_are_valid(tmp_path):
    rules = [
        {"record": f"query_{number}", "expr": re.sub(r"\$__\w+", "5m", query)}
        for number, query in enumerate(QUERIES)
    ]
    (file := tmp_path / "rules.yml").write_text(
        yaml.safe_dump({"groups": [{"name": "board", "rules": rules}]})
    )
    assert f"{len(QUERIES)} rules found" in output_of("promtool", "check", "rules", file)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """The values of each label of each metric, after some of everything has happened."""
    limits = ["--max-size", "1GB", "--namespace-max-size", "default=1MB"]
    with Server(tmp_path_factory.mktemp("server"), *limits) as server:
        client = Client(server.url)
        client.store("entry")
        client.lookup(ref("entry"))
        outcomes = ["hit", "miss", "bypass", "error", "timeout", "store_failure", "mismatch"]
        client.report(*(event(each, "entry", seconds=0.1) for each in outcomes))
        client.report(event("hit", "entry", local=True))
        text = client.request("GET", "/metrics").data.decode()
    metrics = {}
    for family in text_string_to_metric_families(text):
        for sample in family.samples:
            labels = metrics.setdefault(sample.name, defaultdict(set))
            for name, value in sample.labels.items():
                labels[name].add(value)
    return metrics


def test_every_metric_and_label_that_is_named_is_served(served):
    variables = [each["query"] for each in BOARD["templating"]["list"] if each["type"] == "query"]
    for query in [*(rule["expr"] for rule in RULES), *QUERIES, *variables]:
        selectors = re.findall(r'(compile_cache_\w+)(?:\{((?:\w+=~?"[^"]*",? ?)*)\})?', query)
        assert selectors or "up{" in query
        for metric, matchers in selectors:
            assert metric in served
            for label, is_pattern, wanted in re.findall(r'(\w+)=(~?)"([^"]*)"', matchers):
                assert label in served[metric], query
                if label == "status" or wanted == "$namespace":
                    continue
                for each in wanted.split("|") if is_pattern else [re.escape(wanted)]:
                    assert any(re.fullmatch(each, value) for value in served[metric][label]), query
        grouped = set(re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", query))))
        assert grouped <= {label for metric, _ in selectors for label in served[metric]}, query
