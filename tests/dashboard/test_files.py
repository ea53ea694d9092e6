"""How the dashboard's files are served."""

import re

import pytest

from compile_cache_service.api.routes.dashboard import FOLDER


def test_the_page_may_load_only_its_own_files(client):
    response = client.request("GET", "/")
    assert response.headers["Content-Type"] == "text/html; charset=utf-8"
    policy = dict(
        rule.split(" ", 1) for rule in response.headers["Content-Security-Policy"].split("; ")
    )
    assert policy.pop("require-trusted-types-for") == "'script'"
    assert policy["default-src"] == policy["frame-ancestors"] == "'none'"
    assert set(policy.values()) == {"'none'", "'self'"}


def test_a_file_is_compressed_on_request_and_not_sent_twice(client):
    path = "/assets/vendor/uplot/uplot.js"
    plain = client.request("GET", path)
    packed = client.request("GET", path, headers={"Accept-Encoding": "gzip, br"})
    assert plain.data == packed.data == (FOLDER / path[1:]).read_bytes()
    assert int(packed.headers["Content-Length"]) < len(plain.data) / 2
    assert plain.headers["Content-Type"] == "text/javascript; charset=utf-8"

    known = {"If-None-Match": plain.headers["ETag"]}
    assert client.request("GET", path, headers=known).status == 304
    assert client.request("GET", "/assets/app.js", headers=known).status == 200


@pytest.mark.parametrize("name", ["nothing.js", "views", "", "..%2findex.html", "%00"])
def test_no_other_file_is_served(client, name):
    assert client.request("GET", f"/assets/{name}").status == 404


def test_every_module_is_imported_and_every_library_has_its_licence():
    assets = FOLDER / "assets"
    imported = {
        (module.parent / name).resolve()
        for module in assets.rglob("*.js")
        for name in re.findall(r'from ?"(\.[^"]+)"', module.read_text())
    }
    assert imported == {path.resolve() for path in assets.rglob("*.js") if path.name != "app.js"}
    for library in (path for path in (assets / "vendor").iterdir() if path.is_dir()):
        assert (library / "LICENSE").is_file()
        assert f"`{library.name}`" in (assets / "vendor/README.md").read_text()
