import pytest

from benchmarks.options import parse_options
from benchmarks.peers import Peer


@pytest.mark.parametrize(
    "arguments",
    [
        ["--workloads", "llama,gpt2", "--peers", "fresh,no-cache"],
        ["--workload", "Llama,", "GPT-2", "--peer", "Fresh", "--peer", "no_cache"],
        ["--workloads", "gpt2 llama gpt2", "--peers", "NoCache, FRESH"],
    ],
)
def test_names_are_read_as_people_type_them(arguments):
    options = parse_options(arguments)
    assert [workload.name for workload in options.workloads] == ["llama", "gpt2"]
    assert options.peers == [Peer.NO_CACHE, Peer.FRESH]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--workloads", "lama"], "no workload 'lama': choose from mlp, llama"),
        (["--peers", ","], "no peer '': choose from no-cache"),
        (["--repeats", "0"], "at least 1"),
        (["--slow-repeats", "4"], "from 1 to --repeats"),
        (["--json", "absent/results.json"], "a folder that exists"),
        (["--peers", "redis"], "redis-server is not on PATH"),
    ],
)
def test_a_mistake_is_named_before_anything_runs(arguments, cause, capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SystemExit):
        parse_options(arguments)
    assert cause in capsys.readouterr().err


def test_the_peers_that_build_can_run_less_often():
    options = parse_options(["--peers", "fresh,cold", "--repeats", "5", "--slow-repeats", "1"])
    assert {peer: options.rounds_of(peer) for peer in options.peers} == {
        Peer.COLD: 1,
        Peer.FRESH: 5,
    }
