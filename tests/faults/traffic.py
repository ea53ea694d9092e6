"""Jobs that publish and read all through a fault, and remember what they were told."""

import itertools
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import urllib3

from tests.service.protocol_client import Client, manifest, ref
from tests.support.waiting import wait_until

SIZE = 64
PAUSE_SECONDS = 0.02


class Refused(Exception):
    """The server was away, or said to come back later. Any other failure fails the test."""


class Patient(Client):
    def request(self, *args, **options):
        try:
            response = super().request(*args, **options)
        except urllib3.exceptions.HTTPError as error:
            raise Refused(error) from None
        if response.status in (503, 507):
            raise Refused(response.status, response.data)
        return response

    def publish_whole(self, name, content=None, **fields):
        """As a job does it: the blob goes up for as long as the server asks for it."""
        content = content or content_of(name)
        offered = manifest(name, content, **fields)
        while (verdict := self.offer(offered)) == "needs_blob":
            self.put_blob(content)
        return verdict

    def served(self, names):
        """Those that come with their own bytes. Nothing may come with any other."""
        entries, blobs = self.lookup(*map(ref, names))
        listed = {name for name in names if entries[ref(name)].variants}
        assert set(blobs) <= set(map(content_of, listed))
        return {name for name in listed if content_of(name) in blobs}


def content_of(name):
    return name.encode().ljust(SIZE)


def eventually(action):
    """The result of the first try that is not refused."""

    def attempt():
        with suppress(Refused):
            return [action()]

    return wait_until(attempt)[0]


class Traffic:
    """A writer and a reader for each server."""

    def __init__(self, *servers):
        self.clients = [Patient(server.url) for server in servers]
        self.tried, self.acknowledged = [], []
        self.refused_writes = self.reads = 0
        self._numbers = itertools.count()
        self._stopping = threading.Event()
        self._pool = ThreadPoolExecutor(2 * len(servers))

    def __enter__(self):
        work = itertools.product([self._write, self._read], self.clients)
        self._jobs = [
            self._pool.submit(self._repeat, *each, seed) for seed, each in enumerate(work)
        ]
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._pool.shutdown()
        for job in self._jobs:
            job.result()

    def flows(self):
        """Waits until more has been written, and more read."""
        self.sees(lambda: len(self.acknowledged), 4)
        self.sees(lambda: self.reads)

    def is_refused(self):
        self.sees(lambda: self.refused_writes, 2)

    def sees(self, count, more=2):
        goal = count() + more
        wait_until(lambda: count() >= goal or any(job.done() for job in self._jobs))

    def assert_nothing_lost(self):
        """Every server has all that was acknowledged, and counts exactly what it serves."""
        for client in self.clients:
            wait_until(lambda client=client: self._is_settled(client))

    def _is_settled(self, client):
        with suppress(Refused):
            batches = (self.tried[n : n + 1000] for n in range(0, len(self.tried), 1000))
            served = set().union(*map(client.served, batches))
            stats = client.stats()
            counts = [stats[name] for name in ("entries", "variants", "stored_bytes")]
            exact = [len(served), len(served), len(served) * SIZE]
            return served >= set(self.acknowledged) and counts == exact

    def _repeat(self, step, client, seed):
        chance = random.Random(seed)
        while not self._stopping.wait(PAUSE_SECONDS):
            with suppress(Refused):
                step(client, chance)

    def _write(self, client, _):
        name = f"entry {next(self._numbers)}"
        self.tried.append(name)
        try:
            # A publish that Redis's failure cut short is done again, and may then find itself.
            assert client.publish_whole(name) in ("stored", "exists")
        except Refused:
            self.refused_writes += 1
        else:
            self.acknowledged.append(name)

    def _read(self, client, chance):
        if self.acknowledged:
            self.reads += bool(client.served(chance.choices(self.acknowledged, k=3)))
