"""The S3 policy against the requests that a server really sends."""

import json
import random
import re
import threading
import uuid
from contextlib import contextmanager
from fnmatch import fnmatchcase
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

from tests.deploy.processes import ADMIN_TOKEN, DEPLOY
from tests.service.protocol_client import Client, event, key, ref
from tests.support.servers import S3, Server, cachectl

OBJECT_ACTIONS = {
    "GET": "GetObject",
    "HEAD": "GetObject",
    "PUT": "PutObject",
    "DELETE": "DeleteObject",
}


def rights_for(method, target, body):
    """As (action, resource). A request of any other kind needs a right that no policy has."""
    path, query = unquote(urlsplit(target).path).strip("/"), urlsplit(target).query
    if "/" in path and not query and method in OBJECT_ACTIONS:
        return [(OBJECT_ACTIONS[method], path)]
    if method == "GET" and parse_qs(query).get("list-type") == ["2"]:
        return [("ListBucket", path)]
    if method == "POST" and query == "delete":
        return [("DeleteObject", f"{path}/{k}") for k in re.findall("<Key>(.*?)<", body.decode())]
    return [(f"{method} ?{query}", path)]


@contextmanager
def recording(s3, needed):
    class Forward(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def forward(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            needed.update(rights_for(self.command, self.path, body))
            upstream = HTTPConnection(urlsplit(s3.endpoint_url).netloc)
            upstream.request(self.command, self.path, body, dict(self.headers))
            answer = upstream.getresponse()
            content = answer.read()
            upstream.close()
            length = answer.getheader("Content-Length") or len(content)
            self.send_response_only(answer.status)
            self.send_header("Content-Length", length)
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward

    with ThreadingHTTPServer(("127.0.0.1", 0), Forward) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield S3(f"http://127.0.0.1:{proxy.server_port}", s3.bucket)
        finally:
            proxy.shutdown()


def test_the_policy_allows_all_that_the_server_does_and_no_more(s3, redis_url, tmp_path):
    needed, prefix = set(), uuid.uuid4().hex
    with (
        recording(s3, needed) as proxy,
        Server(
            tmp_path, *proxy.serve_args(redis_url, prefix), COMPILE_CACHE_ADMIN_TOKEN=ADMIN_TOKEN
        ) as server,
    ):
        client = Client(server.url, token=ADMIN_TOKEN)
        client.store("small")
        client.store("large", random.Random(0).randbytes(9 << 20))
        assert len(client.lookup(ref("small"), ref("large"))[1]) == 2
        client.report(event("hit", "small"))
        client.quarantine("small", "it differed")
        for command in (
            ["token", "create", "job", "--write", "default"],
            ["pin", key("large")],
            ["doctor", "--skip-torch"],
            ["export", tmp_path / "file"],
            ["purge", "--all", "--yes"],
            ["gc"],
            ["audit"],
        ):
            done = cachectl(*command, COMPILE_CACHE_URL=server.url, COMPILE_CACHE_TOKEN=ADMIN_TOKEN)
            assert done.returncode == 0, done.stdout + done.stderr

    text = (DEPLOY / "s3-policy.json").read_text()
    policy = json.loads(text.replace("BUCKET", s3.bucket).replace("PREFIX", prefix))
    granted = {
        (action.removeprefix("s3:"), statement["Resource"].removeprefix("arn:aws:s3:::"))
        for statement in policy["Statement"]
        for action in statement["Action"]
    }
    for action, resource in needed:
        assert any(action == a and fnmatchcase(resource, r) for a, r in granted), (action, resource)
    assert {action for action, _ in granted} == {action for action, _ in needed}
