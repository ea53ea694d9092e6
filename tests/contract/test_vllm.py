"""What the vLLM hooks do without a vLLM that they know. `make test-vllm` runs real ones."""

UNKNOWN = """
    import pathlib
    for name, source in {
        "__init__": "__version__ = '99.0'",
        "compilation/__init__": "",
        "compilation/decorators": "class TorchCompileWithNoGuardsWrapper: pass",
    }.items():
        (path := pathlib.Path("vllm", f"{name}.py")).parent.mkdir(exist_ok=True)
        path.write_text(source)
    import vllm.compilation.decorators
    x = torch.ones(2, 2)
    report(torch.equal(torch.compile(lambda x: x @ x)(x), x @ x))
"""


def test_an_unknown_vllm_gives_one_warning_and_leaves_the_cache_on(machine):
    run = machine(forked=False).run(UNKNOWN)
    [warning] = run.warnings
    assert "vLLM 99.0 is not one that the client knows" in warning
    assert (run.correct, run.outcomes("frame")) == (True, {"frame miss": 1})
