"""The image's health check: fails unless the server in this container is ready."""

import os
import sys

import urllib3


def main() -> None:
    scheme = "https" if os.environ.get("COMPILE_CACHE_TLS_CERT") else "http"
    url = f"{scheme}://127.0.0.1:{os.environ['COMPILE_CACHE_PORT']}/readyz"
    # The certificate is not for this address, and nothing secret is sent.
    urllib3.disable_warnings()
    pool = urllib3.PoolManager(cert_reqs="CERT_NONE", retries=False, timeout=30)
    try:
        response = pool.request("GET", url)
    except urllib3.exceptions.HTTPError as error:
        sys.exit(str(error))
    if response.status != 200:
        sys.exit(response.data.decode(errors="replace"))


if __name__ == "__main__":
    main()
