"""A watched function tells that it ran, and is otherwise just what it was."""

KINDS = """
    import inspect
    from compile_cache.hooks.graph_key import change_reach
    from compile_cache.keys.fingerprint import fingerprint

    def plain(x, *rest, k=2):
        try: return 1 / x
        except ZeroDivisionError: return sys._getframe(1).f_code.co_name

    def closure(n=3):
        return lambda: [n for _ in range(2)]

    def generator():
        yield from range(2)

    def idle(): pass

    functions = dict(plain=plain, closure=closure(), generator=generator, idle=idle)
    def looks():
        return [(inspect.signature(f), fingerprint(f, lenient=True)) for f in functions.values()]

    before, codes, told = looks(), [f.__code__ for f in functions.values()], []
    watch = change_reach.Watch()
    watch.start(functions, lambda subject, is_certain: told.append(subject))
    is_same = looks() == before
    told_at_once = told[:]
    results = [plain(0), plain(2), functions["closure"](), list(generator())]
    watch.stop()
    is_restored = all(f.__code__ is code for f, code in zip(functions.values(), codes))
    report(is_same and is_restored and not told_at_once, told=told, results=results)
"""


def test_each_kind_of_function_tells_once(machine):
    run = machine().run(KINDS)
    assert (run.correct, run.warnings) == (True, [])
    assert run.report["told"] == ["plain", "closure", "generator"]
    assert run.report["results"] == ["<module>", 0.5, [3, 3], [0, 1]]
