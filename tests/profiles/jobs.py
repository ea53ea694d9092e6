"""Small jobs that count the graphs which Dynamo makes. They build no code."""

import textwrap

DOUBLE = """
@torch.compile(backend=counting)
def double(x):
    return x * 2

for length in sys.argv[1:]:
    assert double(torch.ones(2, int(length))).sum() == 4 * int(length)
"""


def job(source, job_id="train"):
    """Reports, for each graph, whether it is dynamic."""
    return "\n".join(
        [
            f"torch.compiler.config.job_id = {job_id!r}",
            "dynamic = []",
            "def counting(gm, inputs):",
            "    dynamic.append(any(isinstance(x, torch.SymInt) for x in inputs))",
            "    return gm",
            textwrap.dedent(source),
            "report(dynamic=dynamic)",
        ]
    )


def graphs(run):
    return ["dynamic" if flag else "static" for flag in run.report["dynamic"]]
