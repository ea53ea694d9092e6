"""A large wrapper's bytecode is stored, and used only where Python would make the same."""

PROGRAM = """
    import os
    from torch._inductor.codecache import PyCodeCache

    parsed = []

    def note(event, arguments):
        if event == "compile":
            parsed.append(arguments[1])

    def chain(x):
        for _ in range(250):
            x = x @ x
        return x

    compiled, x = torch.compile(chain), torch.eye(2)
    sys.addaudithook(note)
    right = torch.equal(compiled(x), x)
    [wrapper] = [module for module in PyCodeCache.modules if hasattr(module, "call")]
    assert os.path.getsize(wrapper.__file__) > 32 << 10
    right &= wrapper.call.__code__.co_filename == wrapper.__file__
    report(right, parsed=parsed.count(wrapper.__file__))
"""


def test_a_hit_parses_no_wrapper_unless_python_optimises_otherwise(machine):
    runs = [
        machine().run(PROGRAM),
        machine().run(PROGRAM),
        machine(forked=False).run(PROGRAM, PYTHONOPTIMIZE=1),
    ]
    assert [run.outcomes("fx") for run in runs] == [{"fx miss": 1}, {"fx hit": 1}, {"fx hit": 1}]
    assert all(run.correct for run in runs)
    assert [run.report["parsed"] for run in runs] == [1, 0, 1]
