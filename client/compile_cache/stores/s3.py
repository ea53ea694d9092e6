"""A store in an S3 bucket.

Botocore finds the credentials and signs the requests. Its client is not used, since making one
takes a job a third of a second and 30 MB.
"""

import os
import time
from collections.abc import Iterator
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import quote, urlencode
from xml.etree import ElementTree

import botocore.session
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.exceptions import BotoCoreError, ClientError
from botocore.httpsession import URLLib3Session
from botocore.utils import get_environ_proxies

from compile_cache.errors import ServerDenial, ServerError
from compile_cache.store_format.records import Stat

# This only frees a thread that the job gave up on. The job's own deadline is in its WaitBudget.
_SOCKET_TIMEOUT = 60.0
# S3 asks for these answers to be retried, after these pauses.
_PASSING, _PAUSES = (429, 500, 502, 503, 504), (0.05, 0.2)


class S3Bucket:
    def __init__(self, name: str, prefix: str) -> None:
        self._name, self._prefix = name, f"{prefix}/".lstrip("/")
        try:
            session = botocore.session.get_session()
            self._credentials = session.get_credentials()
            region = _variable("AWS_REGION") or session.get_config_variable("region")
            endpoint = _variable("AWS_ENDPOINT_URL_S3") or _variable("AWS_ENDPOINT_URL")
            self._endpoint = endpoint or session.get_scoped_config().get("endpoint_url")
            authority = session.get_config_variable("ca_bundle")
        except (BotoCoreError, ClientError) as error:
            raise ServerDenial(f"the AWS credentials cannot be read: {error}") from None
        if self._credentials is None:
            raise ServerDenial("no AWS credentials were found")
        if self._endpoint and not self._endpoint.lower().startswith(("http://", "https://")):
            raise ServerDenial("AWS_ENDPOINT_URL must start with http:// or https://")
        self._region = region or "us-east-1"
        self._http = URLLib3Session(
            verify=authority or True,
            proxies=get_environ_proxies(self._address()),
            timeout=_SOCKET_TIMEOUT,
            max_pool_connections=32,
        )

    def get(self, name: str) -> bytes | None:
        answer = self._send("GET", name)
        return None if answer is None else bytes(answer.content)

    def stat(self, name: str) -> Stat | None:
        if (answer := self._send("HEAD", name)) is None:
            return None
        written = parsedate_to_datetime(answer.headers["Last-Modified"])
        return Stat(int(answer.headers["Content-Length"]), written.timestamp())

    def put(self, name: str, data: bytes) -> None:
        if self._send("PUT", name, data) is None:
            raise self._no_bucket()

    def delete(self, name: str) -> None:
        self._send("DELETE", name)

    def names(self, prefix: str, after: str = "") -> Iterator[str]:
        query = {"list-type": "2", "prefix": self._prefix + prefix}
        page = {"start-after": self._prefix + after} if after else {}
        while True:
            if (answer := self._send("GET", None, query=query | page)) is None:
                raise self._no_bucket()
            listing = _parsed(answer.content)
            if not listing.tag.endswith("ListBucketResult"):
                raise ServerError("its endpoint does not answer like S3")
            keys = (key.text or "" for key in listing.iterfind("{*}Contents/{*}Key"))
            yield from (key.removeprefix(self._prefix) for key in keys if not key.endswith("/"))
            if not (token := listing.findtext("{*}NextContinuationToken")):
                return
            page = {"continuation-token": token}

    def _address(self) -> str:
        if self._endpoint:
            return f"{self._endpoint.rstrip('/')}/{self._name}"
        host = f"s3.{self._region}.amazonaws.com" + ".cn" * self._region.startswith("cn-")
        # A certificate does not cover a name with dots.
        return (
            f"https://{host}/{self._name}" if "." in self._name else f"https://{self._name}.{host}"
        )

    def _send(
        self, method: str, name: str | None, data: bytes = b"", query: dict[str, str] | None = None
    ) -> Any:
        """Returns the answer, or None if there is no such object."""
        path = f"/{quote(self._prefix + name)}" if name else "/"
        path += f"?{urlencode(query, quote_via=quote)}" if query else ""
        for pause in (*_PAUSES, 0.0):
            region = self._region
            answer = self._attempt(method, self._address() + path, data, region)
            if answer.status_code < 300:
                return answer
            self._region = answer.headers.get("x-amz-bucket-region") or self._region
            if self._region == region and answer.status_code not in _PASSING:
                break
            time.sleep(pause)
        problem = _parsed(answer.content)
        code = problem.findtext("Code") or f"HTTP {answer.status_code}"
        if code == "NoSuchBucket":
            raise self._no_bucket()
        if answer.status_code == 404:
            return None
        if answer.status_code in (401, 403):
            raise ServerDenial(f"S3 refused the credentials ({code})")
        raise ServerError(f"S3 answered {code}")

    def _attempt(self, method: str, url: str, data: bytes, region: str) -> Any:
        request = AWSRequest(method, url, data=data)
        try:
            S3SigV4Auth(self._credentials.get_frozen_credentials(), "s3", region).add_auth(request)
            return self._http.send(request.prepare())
        except (BotoCoreError, ClientError) as error:
            raise ServerError(str(error)) from None

    def _no_bucket(self) -> ServerDenial:
        return ServerDenial(f"the bucket {self._name} does not exist")


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def _parsed(content: bytes) -> ElementTree.Element:
    try:
        return ElementTree.fromstring(content)
    except ElementTree.ParseError:
        return ElementTree.Element("nothing")
