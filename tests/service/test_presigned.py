import random

import urllib3

from compile_cache.protocol.names import digest_of
from tests.service.protocol_client import ADMIN_TOKEN, Client, ref
from tests.support.servers import Server

LARGE = random.Random(0).randbytes(1001)


def test_a_large_blob_comes_from_s3_itself(s3, redis_url, tmp_path):
    args = [*s3.serve_args(redis_url), "--presign-above", "1 kB"]
    with Server(tmp_path, *args, COMPILE_CACHE_ADMIN_TOKEN=ADMIN_TOKEN) as server:
        admin = Client(server.url, "main", ADMIN_TOKEN)
        admin.store("large", LARGE)
        admin.store("small", LARGE[:1000], needs=[ref("large")])
        reader = admin.holder_of("read", "experiment")
        path = f"{reader.prefix}/blobs/{digest_of(LARGE)}"
        assert reader.request("GET", path).status == 404
        admin.admin("read-through", namespace="experiment", trusted="main")
        assert reader.lookup(ref("small"))[1] == [LARGE[:1000]]
        assert reader.get_blob(LARGE[:1000]) == LARGE[:1000]
        redirect = reader.request("GET", path)
        url = redirect.headers["Location"]
        assert (redirect.status, url.startswith(f"{s3.endpoint_url}/")) == (307, True)
        assert "X-Amz-Expires=60&" in url and "X-Amz-Signature=" in url
        assert urllib3.request("GET", url, retries=False, timeout=60).data == LARGE
