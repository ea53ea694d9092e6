"""A reader that is given keys loads only what they signed."""

import hashlib
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import msgpack, structs

from compile_cache import signing
from compile_cache.core import bundle
from compile_cache.protocol.entries import Blob, Manifest, Source
from compile_cache.protocol.names import digest_of
from compile_cache.settings import read_settings
from compile_cache.signing import ALTERED, UNSIGNED, UNTRUSTED, Keyring, parse_public_keys
from tests.fleet.support import Job
from tests.service.protocol_client import key, manifest, ref
from tests.support.machines import NO_SERVER
from tests.support.servers import cachectl


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    def make(name):
        file = tmp_path_factory.mktemp("keys") / name
        public = cachectl("keygen", file).stdout
        return SimpleNamespace(file=file, public=public, keyring=Keyring(file, ()))

    return SimpleNamespace(ci=make("ci.pem"), other=make("other.pem"))


def test_keygen_keeps_a_key_private_and_never_overwrites_one(keys):
    assert keys.ci.file.stat().st_mode & 0o777 == 0o600
    again = cachectl("keygen", keys.ci.file)
    assert (again.returncode, again.stdout, "--public" in again.stderr) == (1, "", True)
    assert cachectl("keygen", keys.ci.file, "--public").stdout == keys.ci.public


@pytest.mark.parametrize("kind", ["fx", "profile", "a_newer_kind"])
def test_only_what_a_trusted_key_signed_is_loaded(job, keys, kind):
    signers = {"signed": keys.ci.file, "unsigned": "", "foreign": keys.other.file}
    for name, file in signers.items():
        writer = job(SIGNING_KEY_FILE=file)
        writer.compile(name, kind=kind)
        writer.end()
    reader = job(TRUSTED_KEYS=keys.ci.public)
    assert [reader.get(name, kind) for name in signers] == ["signed", None, None]
    assert (reader.end(), reader.reasons) == ({"hits": 1, "misses": 2}, [UNSIGNED, UNTRUSTED])
    assert [job().get(name, kind) for name in signers] == list(signers)


def test_a_signed_manifest_cannot_be_pointed_at_other_code(job, keys, admin):
    writer = job(SIGNING_KEY_FILE=keys.ci.file)
    entry = writer.compile("graph")
    writer.end()
    planted = bundle.pack({"content": b"planted"})
    admin.put_blob(planted)
    [signed] = admin.entry(entry.key).variants
    altered = structs.replace(signed, blob=Blob(digest_of(planted), len(planted)))
    assert admin.offer(altered, replace=True) == "stored"
    assert job().get("graph") == "planted"
    reader = job(TRUSTED_KEYS=keys.ci.public)
    assert (reader.get("graph"), reader.reasons) == (None, [ALTERED])


@pytest.mark.parametrize("server", ["up", "away"])
def test_the_machines_own_copies_are_checked_too(job, keys, admin, server):
    for name, file in (("signed", keys.ci.file), ("unsigned", "")):
        earlier = job("host", URL=NO_SERVER, SIGNING_KEY_FILE=file)
        earlier.compile(name)
        earlier.end()
    url = admin.url if server == "up" else NO_SERVER
    reader = job("host", URL=url, MODE="read-only", TRUSTED_KEYS=keys.ci.public)
    assert [reader.get("signed"), reader.get("unsigned")] == ["signed", None]
    assert list(reader.lookup("unsigned").candidates(local_only=True)) == []


@pytest.mark.parametrize("squatted", ["planted", "graph"], ids=["other bytes", "the same bytes"])
def test_a_signer_replaces_a_squatter_and_a_mere_reader_does_not(job, keys, squatted):
    def compiles(content, **variables):
        writer = job(**variables)
        writer.compile("graph", content)
        return writer.end()

    compiles(squatted)
    assert compiles("graph", TRUSTED_KEYS=keys.ci.public) == {"misses": 1}
    assert compiles("graph", SIGNING_KEY_FILE=keys.ci.file) == {"misses": 1, "stores": 1}
    assert job(TRUSTED_KEYS=keys.ci.public).get("graph") == "graph"


SAMPLE = manifest("graph", b"code", dependencies={"a": {"x": "1", "y": "2"}, "b": {}})
CHANGES = {
    "format": 2,
    "kind": "cpp",
    "key": key("other"),
    "variant": "f" * 32,
    "blob": Blob(SAMPLE.blob.digest, 5),
    "needs": [ref("kernel")],
    "dependencies": {},
    "details": {"groups": ["0"]},
    "function": "other",
    "compile_seconds": 9.0,
    "writer": Source("another job"),
}


def test_every_field_but_the_parts_is_signed(keys):
    assert set(CHANGES) == set(Manifest.__struct_fields__) - {"parts", "signature"}
    keyring, signed = keys.ci.keyring, keys.ci.keyring.sign(SAMPLE)
    for name, value in CHANGES.items():
        assert keyring.objection_to(structs.replace(signed, **{name: value})) == ALTERED, name
    reordered = {"b": {}, "a": {"y": "2", "x": "1"}}
    assert not keyring.objection_to(
        structs.replace(signed, parts={"a": ""}, dependencies=reordered)
    )


def test_a_newer_clients_fields_can_be_dropped(keys, monkeypatch):
    digests = signing._digests
    with monkeypatch.context() as newer:
        extra = {"colour": hashlib.sha256(b"blue").digest()}
        newer.setattr(signing, "_digests", lambda it: digests(it) | extra)
        sent = msgpack.decode(msgpack.encode(keys.ci.keyring.sign(SAMPLE))) | {"colour": "blue"}
    assert not keys.ci.keyring.objection_to(msgpack.decode(msgpack.encode(sent), type=Manifest))


@given(st.sampled_from(["public_key", "statement", "value"]), st.binary(max_size=70))
def test_a_damaged_signature_is_an_objection(keys, field, data):
    signature = structs.replace(keys.ci.keyring.sign(SAMPLE).signature, **{field: data})
    objection = keys.ci.keyring.objection_to(structs.replace(SAMPLE, signature=signature))
    assert objection == (UNTRUSTED if field == "public_key" else ALTERED)


@given(st.lists(st.binary(min_size=32, max_size=32), min_size=1), st.sampled_from(",; \n"))
def test_public_keys_as_people_list_them(raw, separator):
    listed = separator.join(map(signing.format_public_key, raw))
    assert parse_public_keys(f"# ours\r\n{listed}  # the last is old\n") == tuple(raw)


def test_keys_that_cannot_be_read_leave_the_cache_off(job, keys, tmp_path):
    (tmp_path / "empty").write_text("# nobody\n")
    secret = keys.ci.file.read_text()
    for name, value in [
        ("TRUSTED_KEYS", ""),
        ("TRUSTED_KEYS", keys.ci.public[:-5]),
        ("TRUSTED_KEYS", secret),
        ("TRUSTED_KEYS_FILE", tmp_path / "absent"),
        ("TRUSTED_KEYS_FILE", tmp_path / "empty"),
        ("TRUSTED_KEYS_FILE", keys.ci.file),
        ("SIGNING_KEY_FILE", secret),
    ]:
        with pytest.raises(ValueError, match=f"COMPILE_CACHE_{name}: ") as refusal:
            read_settings(job.environment(**{name: value}))
        assert secret.splitlines()[1][:20] not in str(refusal.value)
    with pytest.raises(ValueError, match="not an Ed25519 private key"):
        Job(job.environment(SIGNING_KEY_FILE=tmp_path / "empty"))
