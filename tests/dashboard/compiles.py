"""A few real jobs, each on a fresh machine, that between them hit, miss and bypass."""

from tests.support.machines import Machine

PROGRAM = """
    from pathlib import Path

    def attention(x):
        return (x @ x + 1) * 2

    @torch.compiler.allow_in_graph
    def temperature(x):
        return x if Path("greedy").exists() else x @ x

    def sample(x):
        return temperature(x)

    x = torch.ones(4, 4, dtype=getattr(torch, sys.argv[1]))
    function = globals()[sys.argv[2]]
    report(torch.equal(torch.compile(function)(x), function(x)))
"""

JOBS = [
    ("train", "float32", "attention"),
    ("finetune", "float32", "attention"),
    ("train", "bfloat16", "attention"),
    ("evaluate", "float32", "sample"),
]


def run_jobs(url, folder, environment, zygote):
    """A `Run` for each of JOBS."""
    runs = []
    for number, (job, *arguments) in enumerate(JOBS):
        machine = Machine(folder / f"machine-{number}", environment, zygote)
        runs.append(machine.run(PROGRAM, *arguments, COMPILE_CACHE_URL=url, COMPILE_CACHE_JOB=job))
        assert runs[-1].correct
    return runs
