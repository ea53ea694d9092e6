import tracemalloc

import pytest

from compile_cache_service.api.middleware.rate_limit import BURST_SECONDS, MAX_CLIENTS, RateLimit
from compile_cache_service.errors import TooManyRequests
from tests.service.protocol_client import ADMIN_TOKEN, Client, problem
from tests.support.servers import Server
from tests.support.waiting import wait_until


def admitted(limit, client, now, attempts):
    for count in range(attempts):
        try:
            limit.admit(client, now)
        except TooManyRequests:
            return count
    return attempts


def test_a_client_has_a_burst_and_then_its_rate():
    limit = RateLimit(4)
    assert admitted(limit, "a", 100.0, 1000) == 4 * BURST_SECONDS
    with pytest.raises(TooManyRequests) as refusal:
        limit.admit("a", 100.0)
    assert refusal.value.retry_after_seconds == 0.25
    assert admitted(limit, "b", 100.0, 1000) == 4 * BURST_SECONDS
    assert admitted(limit, "a", 102.0, 1000) == 8
    assert admitted(limit, "a", 9000.0, 1000) == 4 * BURST_SECONDS
    assert admitted(RateLimit(0), "a", 100.0, 1000) == 1000


def test_many_clients_take_bounded_memory_and_do_not_free_a_busy_one():
    limit = RateLimit(1)
    admitted(limit, "busy", 0.0, 1000)
    tracemalloc.start()
    try:
        for number in range(5 * MAX_CLIENTS):
            limit.admit(str(number), 0.0)
            if number % 1000 == 0:
                assert admitted(limit, "busy", 0.0, 1) == 0
        assert tracemalloc.get_traced_memory()[0] < 400 * MAX_CLIENTS
    finally:
        tracemalloc.stop()


def test_a_token_over_its_rate_is_told_to_wait_and_others_go_on(tmp_path):
    with Server(tmp_path, "--rate-limit", 1, COMPILE_CACHE_ADMIN_TOKEN=ADMIN_TOKEN) as server:
        admin = Client(server.url, token=ADMIN_TOKEN)
        client = Client(server.url, token=admin.issue("busy", {"*": "read"}))
        refusal = next(a for a in (client.whoami() for _ in range(1000)) if a.status != 200)
        assert problem(refusal) == (
            429,
            "the token busy may make 1 requests a second; see --rate-limit",
        )
        assert refusal.headers["Retry-After"] == "1"
        assert (admin.whoami().status, client.request("GET", "/readyz").status) == (200, 200)
        assert server.cachectl("read-through", "list", "--token", client.token).returncode == 0
        wait_until(lambda: client.whoami().status == 200)
