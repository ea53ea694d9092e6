"""Ranks agree on what to save outside the Python dispatcher, under which gloo can deadlock."""

# The deadlock is a race, so this looks for its precondition, which one process can show.
JOB = """
    import torch._functorch.config

    seen = {}

    def note_the_dispatcher(frame, event, arg):
        name = frame.f_code.co_name
        if name in ("min_cut_rematerialization_partition", "_sync_decision_cross_ranks"):
            key = torch._C.DispatchKey.PythonDispatcher
            seen[f"{event} {name}"] = torch._C._dispatch_tls_is_dispatch_key_included(key)

    torch._functorch.config._sync_decision_cross_ranks = True
    x = torch.eye(2, requires_grad=True)
    square = torch.compile(lambda x: x @ x)
    sys.setprofile(note_the_dispatcher)
    result = square(x)
    sys.setprofile(None)
    report(torch.equal(result, x), seen=seen)
"""


def test_the_python_dispatcher_is_off_only_while_ranks_agree(machine):
    run = machine().run(JOB)
    seen = run.report["seen"]
    assert run.correct
    assert not seen["call _sync_decision_cross_ranks"]
    assert seen["call min_cut_rematerialization_partition"]
    assert seen["return min_cut_rematerialization_partition"]
