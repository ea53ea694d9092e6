"""What the overview says when the service is up and its storage is not."""

from contextlib import ExitStack

from playwright.sync_api import expect

from tests.dashboard.pages import card, figure
from tests.service.protocol_client import Client, event
from tests.support.servers import Server, redis_server, shared_seaweedfs


def test_a_redis_that_is_down_is_named_and_not_taken_for_an_empty_cache(
    page, tmp_path, pytestconfig, tmp_path_factory
):
    s3 = shared_seaweedfs(pytestconfig, tmp_path_factory)
    with ExitStack() as redis:
        args = s3.serve_args(redis.enter_context(redis_server(tmp_path / "redis")))
        with Server(tmp_path / "server", *args, "--max-size", "1kB") as server:
            client = Client(server.url)
            client.store("a", b"x" * 250)
            client.report(event("hit", "a"))
            page.goto(server.url)
            expect(page.get_by_text("25.0% of 1.0 kB")).to_be_visible()
            expect(card(page, "Service").get_by_text("healthy")).to_have_count(2)

            redis.close()
            expect(page.get_by_role("alert")).to_contain_text(["The index, Redis, is down."])
            expect(figure(page, "Compile time avoided")).to_have_count(0)
            expect(card(page, "Connect a job")).to_have_count(0)
