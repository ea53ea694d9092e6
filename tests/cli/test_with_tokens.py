"""export, import and profile, on a server with tokens and a private CA."""

import json

from compile_cache.cli.commands.profile import _ref
from compile_cache.core.bundle import pack
from compile_cache.profiles.profile import VARIES, Shape, to_files
from tests.cli.secured import secured  # noqa: F401
from tests.deploy.processes import ADMIN_TOKEN
from tests.service.protocol_client import event, ref
from tests.support.servers import cachectl


def test_an_export_holds_what_the_token_reads_and_an_import_needs_to_write(secured, tmp_path):  # noqa: F811
    for namespace in ("mine", "also-mine", "theirs"):
        secured.client(namespace).store("entry", job="shared-name")
    token = secured.token("two", {"mine": "write", "also-mine": "read"})
    file = tmp_path / "file"
    for filters in ([], ["--job", "shared-name"]):
        exported = json.loads(secured.cachectl(token, "export", file, "--json", *filters).stdout)
        assert exported["namespaces"] == {"mine": 1, "also-mine": 1}
    assert secured.cachectl(token, "export", file, "--namespace", "theirs").returncode == 5

    secured.client("mine").purge(kind="fx")
    refused = secured.cachectl(token, "import", file, "--restore-purged")
    assert (refused.returncode, "also-mine" in refused.stderr) == (5, True)
    assert secured.client("mine").stats()["entries"] == 0


def test_what_was_read_through_is_exported_as_the_namespaces_own(secured, tmp_path):  # noqa: F811
    for name in ("kernel", "read", "unused"):
        secured.client("main").store(name, job="ci")
    linked = secured.cachectl(ADMIN_TOKEN, "read-through", "set", "experiments", "main")
    assert linked.returncode == 0, linked.stderr
    secured.client("experiments").store("graph", job="sweep", needs=[ref("kernel")])
    secured.client("experiments").report(event("hit", "read"), job="sweep")
    token = secured.token("experimenter", {"experiments": "read"})
    for filters, variants in ((["--job", "sweep"], 3), (["--namespace", "experiments"], 2)):
        done = secured.cachectl(token, "export", tmp_path / "file", "--json", *filters)
        assert json.loads(done.stdout)["namespaces"] == {"experiments": variants}


def test_a_profile_is_shown_to_a_reader_and_reset_by_an_admin(secured, tmp_path):  # noqa: F811
    kind, key = _ref("job", "").kind, _ref("job", "").key
    content = pack(to_files({"forward": {"x": Shape(size=(VARIES, "8"))}}))
    secured.client().store(key, content, kind=kind)
    (tmp_path / "token").write_text(secured.token("reader", {"default": "read"}) + "\n")
    flags = ["--url", secured.url, "--ca-file", secured.ca_file, "--token-file", tmp_path / "token"]
    assert "it compiles 1 as dynamic" in cachectl("profile", "show", "job", *flags).stdout
    assert cachectl("profile", "reset", "job", *flags).returncode == 5
    assert secured.cachectl("", "profile", "show", "job").returncode == 5
    assert secured.cachectl(ADMIN_TOKEN, "profile", "reset", "job").returncode == 0
    assert cachectl("profile", "show", "job", *flags).returncode == 4
