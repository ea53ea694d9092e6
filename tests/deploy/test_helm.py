"""The chart: linted, rendered, and its container run as a plain process."""

import json
import uuid

import pytest
import trustme
import yaml

from compile_cache_service.server import CLOSE_SECONDS, DRAIN_SECONDS
from tests.deploy import processes
from tests.deploy.processes import ADMIN_TOKEN, DEPLOY, answers, output_of, running
from tests.support.servers import AWS_ENVIRONMENT, free_ports

CHART = DEPLOY / "helm/compile-cache"
EVERYTHING = {
    "s3": {"bucket": "bucket", "region": "us-east-1"},
    "tls": {"secretName": "certificate"},
    "serviceMonitor": {"enabled": True, "labels": {"release": "prometheus"}},
    "settings": {
        "max-events": 1_000_000,
        "max-size": "500 GB",
        "namespace-ttl": ["experiments=7 days", "scratch=1d"],
        "public-metrics": True,
    },
    "extraEnv": [{"name": "EXTRA", "value": "given"}],
    "drainDelaySeconds": 1,
}


@pytest.fixture
def helm(tmp_path):
    def run(*args, values):
        (file := tmp_path / "values.json").write_text(json.dumps(values))
        # Neither command asks a cluster, and with no configuration there is none to ask.
        variables = {"HOME": str(tmp_path), "KUBECONFIG": str(tmp_path / "none")}
        return output_of("helm", *args, CHART, "--values", file, **variables)

    return run


@pytest.fixture
def render(helm):
    def run(values):
        documents = yaml.safe_load_all(helm("template", "cache", values=values))
        return {each["kind"]: each for each in documents if each}

    return run


@pytest.mark.parametrize("values", [{"s3": {"bucket": "bucket"}}, EVERYTHING])
def test_the_chart_passes_lint(helm, values):
    assert "0 chart(s) failed" in helm("lint", "--strict", values=values)


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({}, "set s3.bucket"),
        (EVERYTHING | {"replicaCount": 3}, "replicaCount"),
        (EVERYTHING | {"settings": {"admin-token": "in the open"}}, "see existingSecret"),
    ],
)
def test_wrong_values_are_refused(render, values, words):
    with pytest.raises(AssertionError, match=words):
        render(values)


def test_the_objects_fit_together(render):
    objects = render(EVERYTHING)
    assert "Secret" not in objects
    template = objects["Deployment"]["spec"]["template"]
    pod, labels = template["spec"], template["metadata"]["labels"].items()
    assert objects["Service"]["spec"]["selector"].items() <= labels
    for kind in ("Deployment", "PodDisruptionBudget", "ServiceMonitor"):
        assert objects[kind]["spec"]["selector"]["matchLabels"].items() <= labels
    job = objects["Service"]["metadata"]["labels"][objects["ServiceMonitor"]["spec"]["jobLabel"]]
    assert f'up{{job="{job}"}}' in (DEPLOY / "monitoring/alerts.yml").read_text()
    assert pod["serviceAccountName"] == objects["ServiceAccount"]["metadata"]["name"]
    assert pod["terminationGracePeriodSeconds"] > 1 + DRAIN_SECONDS + CLOSE_SECONDS
    assert [f"{pod['securityContext']['runAsUser']}:10001"] == processes.instructions("USER")


def test_only_a_starting_pod_is_judged_by_the_shared_stores(render):
    [container] = render(EVERYTHING)["Deployment"]["spec"]["template"]["spec"]["containers"]
    probes = ("startupProbe", "livenessProbe", "readinessProbe")
    paths = [container[probe]["httpGet"]["path"] for probe in probes]
    assert paths == ["/readyz", "/healthz", "/healthz"]


def test_the_container_runs_as_a_plain_process(render, s3, redis_url, tmp_path):
    place = {"bucket": s3.bucket, "prefix": uuid.uuid4().hex, "endpointUrl": s3.endpoint_url}
    pod = render(EVERYTHING | {"s3": place})["Deployment"]["spec"]["template"]["spec"]
    [container] = pod["containers"]
    authority = trustme.CA()
    authority.cert_pem.write_to_path(ca_file := str(tmp_path / "ca.pem"))
    certificate = authority.issue_cert("127.0.0.1")
    secrets = {
        "compile-cache": {
            "admin-token": ADMIN_TOKEN + "\n",
            "redis-url": redis_url,
            "aws-access-key-id": AWS_ENVIRONMENT["AWS_ACCESS_KEY_ID"],
            "aws-secret-access-key": AWS_ENVIRONMENT["AWS_SECRET_ACCESS_KEY"],
        },
        "certificate": {
            "tls.crt": certificate.cert_chain_pems[0].bytes().decode(),
            "tls.key": certificate.private_key_pem.bytes().decode(),
        },
    }
    volumes = {volume["name"]: volume for volume in pod["volumes"]}
    for mount in container["volumeMounts"]:
        (folder := tmp_path / mount["mountPath"][1:]).mkdir(parents=True)
        if secret := volumes[mount["name"]].get("secret"):
            keys = secrets[secret["secretName"]]
            for item in secret.get("items") or [{"key": key, "path": key} for key in keys]:
                (folder / item["path"]).write_text(keys[item["key"]])

    def value(variable):
        if source := variable.get("valueFrom", {}).get("secretKeyRef"):
            return secrets[source["name"]][source["key"]]
        return variable["value"].replace("/etc/", f"{tmp_path}/etc/")

    given = processes.image_variables() | {each["name"]: value(each) for each in container["env"]}
    assert container["ports"][0]["containerPort"] == int(given["COMPILE_CACHE_PORT"])
    [port] = free_ports(1)
    given = processes.on_loopback(given, port) | {"TMPDIR": str(tmp_path / "tmp")}
    gets = [each["httpGet"] for name, each in container.items() if name.endswith("Probe")]
    probes = [f"{get['scheme'].lower()}://127.0.0.1:{port}{get['path']}" for get in gets]
    assert len(probes) == 3
    log = tmp_path / "log"
    command = processes.image_command(container["args"])
    with running(command, given, log, lambda: all(answers(p, ca_file) for p in probes)) as process:
        assert processes.image_is_healthy(given)
        processes.check_serves_and_stops(process, f"https://127.0.0.1:{port}", log, ca_file)
