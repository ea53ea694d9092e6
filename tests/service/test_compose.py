"""What can be checked of the Compose stack without a container engine."""

import subprocess
import sys
from pathlib import Path

import yaml

from compile_cache.cli.commands.serve import serve
from tests.support.servers import clean_environment

ROOT = Path(__file__).parents[2]
SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]


def test_the_service_is_given_only_variables_that_it_reads():
    given = {name for name in SERVICES["service"]["environment"] if not name.startswith("AWS_")}
    assert given < {option.envvar for option in serve.params}


def test_only_the_service_is_published_and_only_on_loopback():
    ports = [(name, port) for name, each in SERVICES.items() for port in each.get("ports", [])]
    assert [(name, port.split(":")[0]) for name, port in ports] == [("service", "127.0.0.1")]


def test_preparing_the_bucket_can_be_repeated(s3, credentials):
    environment = clean_environment(
        COMPILE_CACHE_S3_BUCKET="prepared", COMPILE_CACHE_S3_ENDPOINT_URL=s3.endpoint_url
    )
    for _ in range(2):
        subprocess.run(
            [sys.executable, ROOT / "deploy/prepare_bucket.py"], env=environment, check=True
        )
    assert s3.client().list_objects_v2(Bucket="prepared")["KeyCount"] == 0
