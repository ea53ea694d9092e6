"""Checks the way to the server, step by step. None of it is counted, and nothing stays stored."""

import ipaddress
import os
import socket
import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import get_args
from urllib.parse import urlsplit

import msgspec

from compile_cache.backends.http import HttpBackend
from compile_cache.cli.connection import CONNECT_SECONDS, Connection
from compile_cache.cli.failure import Failure
from compile_cache.cli.text import duration
from compile_cache.errors import ServerError
from compile_cache.findings import Finding, failed, ok, skipped, warning
from compile_cache.protocol.access import ALL_NAMESPACES, Identity, Right
from compile_cache.protocol.entries import CONTENT_TYPE, Lookup, Ref
from compile_cache.protocol.limits import MIB
from compile_cache.protocol.probe import Probe
from compile_cache.settings import PREFIX, Settings

# More than the 1 MB to which proxies commonly limit a body.
PROBE_BYTES = 2 * MIB
_SOON_SECONDS = 7 * 86400
_CLOCK_SLACK_SECONDS = 60
_RIGHTS = [None, *get_args(Right)]
_NEW_TOKEN = f"Have an admin run `cachectl token create`, and put the token in {PREFIX}TOKEN."


class ServerChecks:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._address = urlsplit(settings.url)
        self._is_tls = self._address.scheme == "https"
        self._may_write = settings.mode != "read-only"
        self._identity: Identity | None = None

    def run(self) -> Iterator[Finding]:
        steps: dict[str, Callable[[], Iterator[Finding]]] = {
            "connection": self._connect,
            "tls": self._check_tls,
            "server": self._ask_readiness,
            "token": self._identify,
            "rights": self._compare_rights,
            "round trip": self._check_round_trip,
        }
        blocker = None
        for name, step in steps.items():
            for finding in [skipped(name, f"The {blocker} check failed.")] if blocker else step():
                yield finding
                if finding.status == "failed":
                    blocker = name

    def _open_socket(self) -> socket.socket:
        port = self._address.port or (443 if self._is_tls else 80)
        return socket.create_connection((self._address.hostname, port), CONNECT_SECONDS)

    def _connect(self) -> Iterator[Finding]:
        place = self._address.netloc
        try:
            self._open_socket().close()
        except (socket.gaierror, UnicodeError):
            fix = f"Correct the host in {PREFIX}URL, or this machine's DNS."
            yield failed("connection", f"The name {self._address.hostname} does not resolve.", fix)
        except OSError as error:
            fix = (
                f"Check the port in {PREFIX}URL, that the server runs with a --host that this "
                "machine reaches, and any firewall. Jobs do not use proxies."
            )
            detail = f"This machine cannot connect to {place}: {error.strerror or error}."
            yield failed("connection", detail, fix)
        else:
            yield ok("connection", f"{place} accepts connections.")

    def _check_tls(self) -> Iterator[Finding]:
        if not self._is_tls:
            if self._is_loopback():
                yield skipped("tls", "The server is on this machine, and uses plain HTTP.")
            else:
                detail = "Tokens and entries, which are code, cross the network unprotected."
                yield warning("tls", detail, "Serve with --tls-cert and --tls-key; use https://.")
            return
        context = ssl.create_default_context()
        try:
            if self._settings.ca_file:
                context.load_verify_locations(self._settings.ca_file)
        except OSError:
            detail = f"{self._settings.ca_file} holds no certificate."
            yield failed("tls", detail, f"Point {PREFIX}CA_FILE at your CA's certificate, in PEM.")
            return
        try:
            with context.wrap_socket(
                self._open_socket(), server_hostname=self._address.hostname
            ) as secured:
                certificate, version = secured.getpeercert() or {}, secured.version()
        except ssl.SSLCertVerificationError as error:
            detail = f"the certificate was refused: {error.verify_message}"
            yield failed("tls", detail, _certificate_fix(error.verify_message))
        except OSError as error:
            fix = f"If the server has no TLS, start {PREFIX}URL with http://."
            yield failed("tls", f"The handshake failed: {error}.", fix)
        else:
            left = ssl.cert_time_to_seconds(str(certificate["notAfter"])) - time.time()
            if left < _SOON_SECONDS:
                detail = f"The certificate expires in {duration(left)}."
                yield warning("tls", detail, "Renew the server's certificate.")
            else:
                yield ok("tls", f"The server uses {version}, with a trusted certificate.")

    def _is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self._address.hostname or "").is_loopback
        except ValueError:
            return self._address.hostname == "localhost"

    def _ask_readiness(self) -> Iterator[Finding]:
        fix = f"Check the scheme (http or https), the port and the path in {PREFIX}URL."
        try:
            self._connection = Connection(self._settings.url)
            self._connection.get("/healthz", {}, _Health)
            fix = "See the server's log: its store is failing, or its index is being rebuilt."
            ready = self._connection.request("GET", "/readyz")
        except Failure as error:
            if "--allowed-host" in str(error):  # a proxy may refuse with the same status
                fix = f"Start the server with --allowed-host {self._address.hostname}."
            # Without the advice that follows the cause, which is for other commands.
            yield failed("server", str(error).partition("; start a server")[0], fix)
            return
        date, problems = ready.headers.get("Date"), []
        with suppress(msgspec.DecodeError):  # a proxy may answer this route itself
            problems = msgspec.json.decode(ready.data, type=_Health).problems
        for problem in problems:
            yield warning("server", f"It is ready, but {problem}.", "Tell the server's operator.")
        if not problems:
            yield ok("server", "The server is ready, and reaches its index and its store.")
        skew = abs(time.time() - parsedate_to_datetime(date).timestamp()) if date else 0
        if skew > _CLOCK_SLACK_SECONDS:
            detail = f"The server's clock and this machine's differ by {duration(skew)}."
            yield warning("server", detail, "Turn on NTP; timelines and explanations rely on it.")

    def _identify(self) -> Iterator[Finding]:
        try:
            identity = self._identity = self._connection.get("/v1/whoami", {}, Identity)
        except Failure as error:
            yield failed("token", str(error), _NEW_TOKEN)
            return
        if not identity.authenticated:
            detail = "The server does not ask for a token."
            if self._is_loopback():
                yield ok("token", detail)
            else:
                detail += " Whoever reaches it can run code in this job."
                yield warning("token", detail, "Start the server with --admin-token-file.")
        elif identity.expires_at and (left := identity.expires_at - time.time()) < _SOON_SECONDS:
            detail = f"The token {identity.name} expires in {duration(left)}."
            yield warning("token", detail, _NEW_TOKEN)
        else:
            yield ok("token", f"The server accepts the token {identity.name}.")

    def _compare_rights(self) -> Iterator[Finding]:
        assert self._identity
        namespace, grants = self._settings.namespace, self._identity.grants
        right = max(grants.get(namespace), grants.get(ALL_NAMESPACES), key=_RIGHTS.index)
        if right is None:
            fix = f"Set {PREFIX}NAMESPACE to one of: {', '.join(grants)}. Or use another token."
            yield failed("rights", f"The token may not read the namespace {namespace}.", fix)
        elif right == "read" and self._may_write:
            fix = f"Set {PREFIX}MODE=read-only, or use a token made with --write {namespace}."
            yield failed("rights", f"The token may not write to the namespace {namespace}.", fix)
        elif right == "admin" and self._identity.authenticated:
            detail = f"The token has the admin right in {namespace}, which a job does not need."
            yield warning("rights", detail, f"Give jobs a token made with --write {namespace}.")
        else:
            what = "read" if right == "read" else "read and write"
            yield ok("rights", f"Jobs may {what} the namespace {namespace}.")

    def _check_round_trip(self) -> Iterator[Finding]:
        try:
            seconds = self._look_up()
        except ServerError as error:
            fix = "See the server's log. A proxy must pass POST bodies and Authorization unchanged."
            yield failed("round trip", f"a lookup failed: {error}", fix)
            return
        detail = f"A lookup took {seconds * 1000:.0f} ms."
        if self._may_write:
            if fault := self._store_and_read_back():
                fix = (
                    "See the server's log, its free space and its S3 rights. A proxy in front of "
                    "it must take bodies of 1 GiB."
                )
                yield failed("round trip", f"storing 2 MiB failed: {fault}", fix)
                return
            detail += " 2 MiB were stored, read back and deleted."
        if seconds > self._settings.timeout / 4:
            detail += f" A job allows only {duration(self._settings.timeout)} for a slow server."
            yield warning("round trip", detail, f"Raise {PREFIX}TIMEOUT, or use a nearer server.")
        else:
            yield ok("round trip", detail)

    def _look_up(self) -> float:
        """Times a lookup by the job's own transport. It reports no event, so it is not counted."""
        server = HttpBackend(self._settings)
        timings = []
        for _ in range(3):
            request = Lookup([Ref("doctor", os.urandom(32).hex())])
            start = time.perf_counter()
            server.lookup(request, _ignore, _ignore, _ignore)
            timings.append(time.perf_counter() - start)
        return min(timings)

    def _store_and_read_back(self) -> str | None:
        message = msgspec.msgpack.encode(Probe(os.urandom(PROBE_BYTES)))
        route = f"/v1/namespaces/{self._settings.namespace}/probe"
        try:
            echo = self._connection.request("POST", route, message, {"Content-Type": CONTENT_TYPE})
        except Failure as error:
            return str(error)
        return None if echo.data == message else "the server sent back different bytes"


class _Health(msgspec.Struct):
    status: str
    problems: list[str] = []


def _ignore(*_: object) -> None:
    pass


def _certificate_fix(fault: str) -> str:
    if "mismatch" in fault:
        return f"Use a name that the certificate lists in {PREFIX}URL, or add this one to it."
    if "expired" in fault or "not yet valid" in fault:
        return "Renew the server's certificate, or set this machine's clock."
    return f"For a private CA, point {PREFIX}CA_FILE at its certificate."
