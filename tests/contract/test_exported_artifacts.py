"""What PyTorch exports with the client on serves a machine that has no client."""

from importlib.metadata import version

import pytest
from packaging.version import Version

MEGA_CACHE = """
    import pathlib
    action, bundle = sys.argv[1], pathlib.Path(sys.argv[2])
    if action == "load":
        torch.compiler.load_cache_artifacts(bundle.read_bytes())
    x = torch.ones(2, 2, requires_grad=True)
    torch.compile(lambda x: x @ x)(x).backward(torch.ones(2, 2))
    if action == "save":
        bundle.write_bytes(torch.compiler.save_cache_artifacts()[0])
    report(x.grad.tolist() == [[4, 4], [4, 4]])
"""

PRECOMPILE = """
    import pathlib
    pathlib.Path("served.py").write_text("def affine(x): return x * 2 + 1")
    from served import affine

    x, (action, folder) = torch.arange(8.0), sys.argv[1:]
    precompile, paths = torch.compiler.precompile, (f"{folder}/model.py", f"{folder}/model.cache")
    commands = []
    sys.addaudithook(lambda event, args: event == "subprocess.Popen" and commands.append(args[1]))
    if action == "save":
        with precompile.capture(affine, artifact_path=paths[0], cache_path=paths[1]) as captured:
            result = captured(x)
    else:
        with precompile.no_compilation():
            result = precompile.load(*paths)(x)
    report(torch.equal(result, affine(x)), builds=sum("main.cpp" in str(c) for c in commands))
"""


def without_the_client(machine, *job):
    return machine(forked=False).run(*job, COMPILE_CACHE_URL=None)


def test_a_mega_cache_from_a_miss_or_a_hit(machine, tmp_path):
    for outcome in ("miss", "hit"):
        exporter = machine().run(MEGA_CACHE, "save", tmp_path / outcome)
        assert exporter.outcomes("frame") == {f"frame {outcome}": 1}
        loader = without_the_client(machine, MEGA_CACHE, "load", tmp_path / outcome)
        counted = {name: n for name, n in loader.report["counters"].items() if "_cache_" in name}
        assert (loader.correct, counted) == (
            True,
            {"autograd_cache_hit": 1, "fxgraph_cache_hit": 2},
        )


@pytest.mark.skipif(Version(version("torch")).release < (2, 16), reason="new in torch 2.16")
def test_a_precompile_artifact_brings_its_kernel(machine, tmp_path):
    assert machine(forked=False).run(PRECOMPILE, "save", tmp_path).correct
    loader = without_the_client(machine, PRECOMPILE, "load", tmp_path)
    assert (loader.correct, loader.report["builds"]) == (True, 0)
