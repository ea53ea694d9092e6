"""A server that asks for tokens, behind a private CA."""

from dataclasses import dataclass
from pathlib import Path

import pytest
import trustme

from tests.deploy.processes import ADMIN_TOKEN, answers, running
from tests.service.protocol_client import Client
from tests.support.servers import CACHECTL, cachectl, free_ports


@dataclass
class Secured:
    url: str
    ca_file: str
    data_dir: Path

    def client(self, namespace="default"):
        return Client(self.url, namespace, ADMIN_TOKEN, self.ca_file)

    def token(self, name, grants, **more):
        request = {"name": name, "grants": grants, **more}
        return self.client().request("POST", "/v1/tokens", json=request).json()["token"]

    def variables(self, token):
        return {
            "COMPILE_CACHE_URL": self.url,
            "COMPILE_CACHE_CA_FILE": self.ca_file,
            "COMPILE_CACHE_TOKEN": token,
        }

    def cachectl(self, token, *args):
        return cachectl(*args, **self.variables(token))


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    folder = tmp_path_factory.mktemp("secured")
    authority = trustme.CA()
    authority.cert_pem.write_to_path(ca_file := str(folder / "ca.pem"))
    certificate = authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem
    certificate.write_to_path(folder / "server.pem")
    [port] = free_ports(1)
    url = f"https://127.0.0.1:{port}"
    command = [*CACHECTL, "serve", "--port", port, "--data-dir", "data", "--tls-cert", "server.pem"]
    variables = {"COMPILE_CACHE_ADMIN_TOKEN": ADMIN_TOKEN}
    with running(command, variables, folder / "log", lambda: answers(f"{url}/readyz", ca_file)):
        yield Secured(url, ca_file, folder / "data")
