"""One known change between two real runs: the first cause names it, and bears the whole cost."""

import textwrap

import pytest

from tests.service.protocol_client import Client
from tests.service.reporting import view

# It has only matrix products, which build no C++.
PROGRAM = """
    import dataclasses

    POWER = 1

    @dataclasses.dataclass
    class Config:
        repeats: int = 1

    def square(x):
        return x @ x

    def raised(times):
        def again(x):
            for _ in range(times):
                x = x @ x
            return x
        return again

    lift = raised(1)

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.project = torch.nn.Linear(4, 4, bias=False)
            self.config, self.is_mirrored = Config(), False

        def forward(self, batch, depth, side, mask, others, named):
            hidden = self.project(batch).t() @ batch
            for _ in range(depth * POWER * self.config.repeats):
                hidden = square(hidden)
            for other in [*others, *named.values()]:
                hidden = hidden @ other if side == "left" else other @ hidden
            if mask is not None:
                hidden = hidden @ mask
            if self.is_mirrored or not self.training:
                hidden = hidden.t()
            return lift(hidden)

    torch.set_num_threads(1)
    net, batch, eye = Net().requires_grad_(False), torch.ones(3, 4), lambda: torch.eye(4)
    depth, side, mask, others, named, options = 1, "left", None, [eye()], {"bias": eye()}, {}
    # Here
    torch.compile(net, **options)(batch, depth, side, mask, others, named)
    report()
"""


def adding(line, *words):
    return "# Here", textwrap.indent(line, "    ").lstrip(), words


# Each is a text of the program, what replaces it, and words that the first cause must have.
CHANGES = {
    "shape": adding("batch = torch.ones(5, 4)", "batch", "[5, 4]", "[3, 4]"),
    "dtype": adding(
        "net.double(); batch, others, named = batch.double(), [eye().double()], "
        "{'bias': eye().double()}",
        *("batch", "float64", "float32"),
    ),
    "strides": adding("batch = torch.ones(4, 3).t()", "batch", "stride"),
    "requires_grad": adding("batch.requires_grad_()", "batch", "grad"),
    "an integer": adding("depth = 2", "depth"),
    "a string": adding("side = 'right'", "side"),
    "None to a tensor": adding("mask = eye()", "mask", "None"),
    "a list's length": adding("others.append(eye())", "others"),
    "a dict's key": adding("named = {'gate': eye()}", "named"),
    "an attribute": adding("net.is_mirrored = True", "is_mirrored"),
    "a config's field": adding("net.config.repeats = 2", "config.repeats"),
    "a global": adding("POWER = 2", "POWER"),
    "a closure": adding("lift = raised(2)", "lift"),
    "eval": adding("net.eval()", "training"),
    "a bias": ("bias=False", "bias=True", ["project", "bias"]),
    "a trained weight": adding("net.requires_grad_()", "project", "weight", "grad"),
    "a hook": adding("net.project.register_forward_hook(lambda _, __, out: out)", "hook"),
    "a helper's code": ("return x @ x\n", "return x @ x @ x\n", ["square"]),
    "the function's code": ("lift(hidden)", "lift(hidden.t())", ["code"]),
    "no_grad": adding("torch.set_grad_enabled(False)", "grad"),
    "inference_mode": adding("mode = torch.inference_mode(); mode.__enter__()", "grad"),
    "autocast": adding("torch.autocast('cpu').__enter__()", "autocast"),
    "the default dtype": adding("torch.set_default_dtype(torch.float64)", "default", "dtype"),
    "determinism": adding("torch.use_deterministic_algorithms(True)", "deterministic"),
    "matmul precision": adding("torch.set_float32_matmul_precision('medium')", "precision"),
    "threads": ("set_num_threads(1)", "set_num_threads(2)", ["thread"]),
    "an Inductor option": adding("torch._inductor.config.size_asserts = False", "size_asserts"),
    "a Dynamo option": adding("torch._dynamo.config.specialize_int = True", "specialize_int"),
    "an AOTAutograd option": adding("torch._functorch.config.cse = False", "cse"),
    "compile's options": adding("options['options'] = {'shape_padding': False}", "shape_padding"),
    "dynamic": adding("options['dynamic'] = True", "assume_static_by_default"),
    "mark_dynamic": adding("torch._dynamo.mark_dynamic(batch, 0)", "batch", "dynamic"),
    "the key tag": adding("torch.compiler.config.cache_key_tag = 'other'", "tag"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_the_first_cause_names_the_change(machine, shared_server, change):
    old, new, words = CHANGES[change]
    assert PROGRAM.count(old) == 1
    for program in (PROGRAM, PROGRAM.replace(old, new)):
        host = machine()
        run = host.run(program, COMPILE_CACHE_NAMESPACE=machine.job)
        assert run.correct

    job = view(Client(shared_server.url, machine.job), "job", job=machine.job)
    [cause] = [each for each in job["causes"] if each["kind"] in ("frame", "aot", "fx")]
    said = " ".join(cause["reasons"])
    assert [word for word in words if word not in said] == [], said
    assert f"Net.forward was compiled (miss: {cause['reasons'][0][:100]}" in run.stderr
    assert cause is job["causes"][0]
    assert cause["compile_seconds"] == pytest.approx(job["compile_seconds"], abs=1e-3)
    assert (cause["ranks"], cause["runs"]) == ([0], [{"job": machine.job, "run": 2}])
    assert cause["remedy"] or cause["advice"]
    assert ("OMP_NUM_THREADS" in cause["advice"]) == (change == "threads")
    file, line = cause["where"].split(":")
    assert "def forward" in (host.folder / file).read_text().splitlines()[int(line) - 1]
