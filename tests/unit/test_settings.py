import pytest
from hypothesis import given
from hypothesis import strategies as st

from compile_cache.settings import parse_url, read_settings


def read(**variables):
    named = {f"COMPILE_CACHE_{name}": value for name, value in variables.items()}
    return read_settings({"COMPILE_CACHE_URL": "http://cache"} | named)


@pytest.mark.parametrize(
    "text", ["http://cache:8471", "HTTP://Cache:8471//", " cache:8471\n", '"http://cache:8471/"']
)
def test_urls_as_people_type_them(text):
    assert parse_url(text) == "http://cache:8471"


@pytest.mark.parametrize(
    "text",
    ["ftp://host", "http://", "http://cache:port", "http://[::1", "a b", "http://u:secret@h"],
)
def test_a_bad_url_is_refused_and_not_echoed(text):
    with pytest.raises(ValueError, match="the URL") as refusal:
        parse_url(text)
    assert "secret" not in str(refusal.value)


@given(st.text())
def test_any_text_is_a_clean_url_or_a_clear_refusal(text):
    try:
        url = parse_url(text)
    except ValueError as refusal:
        assert str(refusal).startswith("the URL")
    else:
        assert url.startswith(("http://", "https://", "/"))
        assert parse_url(url) == url


@pytest.mark.parametrize(
    ("text", "url"),
    [
        ("FILE:///mnt/my%20cache/", "/mnt/my cache"),
        ("/mnt//cache/../cache\n", "/mnt/cache"),
        ("S3://Bucket/team/Models/", "s3://bucket/team/Models"),
        ("/opt/model.cache, cache:8471,", "/opt/model.cache,http://cache:8471"),
    ],
)
def test_places_as_people_type_them(text, url):
    assert parse_url(text) == url


@pytest.mark.parametrize("text", ["s3:/bucket", "s3://", "file://mnt/cache", "s3://key:secret@b"])
def test_a_mistyped_place_is_refused(text):
    test_a_bad_url_is_refused_and_not_echoed(text)


@pytest.mark.parametrize("text", ["1,5GB", "-1GB", "ten", "5 parsecs"])
def test_an_ambiguous_size_names_its_variable(text):
    with pytest.raises(ValueError, match=r"COMPILE_CACHE_LOCAL_SIZE: .* is (not a size|ambiguous)"):
        read(LOCAL_SIZE=text)


def test_a_token_file_as_an_editor_saves_it(tmp_path):
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbfabc123\r\n")
    settings = read(TOKEN_FILE=str(tmp_path / "token"), TIMEOUT="500 ms", LOCAL_SIZE="1 gib")
    assert (settings.token, settings.timeout, settings.local_size) == ("abc123", 0.5, 1 << 30)
    assert "abc123" not in repr(settings)


@pytest.mark.parametrize("name", ["TOKEN_FILE", "CA_FILE", "TRUSTED_KEYS_FILE"])
def test_the_home_of_an_unknown_user_is_a_missing_file(name):
    with pytest.raises(ValueError, match=f"COMPILE_CACHE_{name}: "):
        read(**{name: "~no-such-user/file"})


def test_a_token_cannot_add_a_header():
    with pytest.raises(ValueError, match="one word"):
        read(TOKEN="a\r\nX-Other: b")


@pytest.mark.parametrize(
    ("variables", "job"),
    [
        ({"COMPILE_CACHE_JOB": "mine", "SLURM_JOB_ID": "7"}, "mine"),
        ({"SLURM_JOB_ID": "7", "TORCHELASTIC_RUN_ID": "run"}, "7"),
        ({"TORCHELASTIC_RUN_ID": "run"}, "run"),
        ({"TORCHELASTIC_RUN_ID": "none"}, "train.py"),
    ],
)
def test_the_job_label(monkeypatch, variables, job):
    monkeypatch.setattr("sys.argv", ["/home/someone/train.py"])
    assert read_settings({"COMPILE_CACHE_URL": "cache"} | variables).job == job


@pytest.mark.parametrize(
    ("text", "is_on"),
    [("", None), ("On", True), ("0", False), ("OFF", False), ("False\n", False), ("no", False)],
)
def test_the_switch_for_frames(text, is_on):
    assert read(FRAMES=text).frames is is_on


def test_a_token_given_in_place_of_its_file_is_not_echoed():
    with pytest.raises(ValueError, match="TOKEN_FILE: the file cannot be read") as refusal:
        read(TOKEN_FILE="abc123")
    assert "abc123" not in str(refusal.value)


@pytest.mark.parametrize("text", ["My-Lib, other\n", "'my_lib' other.nn", "OTHER;my-lib;other"])
def test_libraries_are_vouched_for_as_people_name_them(text):
    assert read(VOUCH_FOR=text).vouched_for == ("my_lib", "other")


def test_vouching_takes_no_version():
    with pytest.raises(ValueError, match=r"COMPILE_CACHE_VOUCH_FOR: 'lib==1\.0' is not"):
        read(VOUCH_FOR="lib==1.0")
