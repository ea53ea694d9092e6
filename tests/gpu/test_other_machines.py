"""A machine whose GPU or tools would give other kernels does not get the writer's."""

import pytest

from tests.client.programs import COLD
from tests.support.machines import ROOT

JOBS = ROOT / "tests/gpu/jobs.py"

WITH_ANOTHER_PTXAS = f"""
    import os, pathlib, runpy
    from triton.backends.nvidia.compiler import get_ptxas

    wrapper = pathlib.Path("ptxas").absolute()
    wrapper.write_text(f'#!/bin/sh\\nexec {{get_ptxas(90).path}} -O1 "$@"')
    wrapper.chmod(0o755)
    os.environ["TRITON_PTXAS_PATH"] = os.environ["TRITON_PTXAS_BLACKWELL_PATH"] = str(wrapper)
    runpy.run_path("{JOBS}", run_name="__main__")
"""

BACKENDS = """
    library, ran = torch.library.Library("aten", "IMPL"), []
    for backend in ("cudnn", "flash"):
        def stop(*args, backend=backend, **keywords):
            ran.append(backend)
            raise LookupError
        library.impl(f"_scaled_dot_product_{backend}_attention", stop, "CUDA")

    def attend(q):
        return torch.nn.functional.scaled_dot_product_attention(q, q, q, is_causal=True)

    q = torch.zeros(2, 4, 128, 64, device="cuda", dtype=torch.bfloat16)
    for function in (torch.compile(attend), attend):
        try: function(q)
        except LookupError: pass
    torch.compile(lambda x: x @ x.mT)(q)
    report(ran=ran)
"""


def test_other_tools_or_another_gpu_miss(gpu_machine, on_stand_in):
    gpu_machine().run(JOBS, "reduction")
    changes = [
        (WITH_ANOTHER_PTXAS, {}),
        (JOBS, {"DISABLE_PTXAS_OPT": 1}),
        (JOBS, {"STAND_IN_MULTIPROCESSORS": 60}),
        (JOBS, {"STAND_IN_CUDNN_PATCHES": 1}),
    ]
    for program, variables in changes:
        run = gpu_machine().run(program, "reduction", **variables)
        assert run.outcomes("frame", "aot", "fx") == COLD | {"frame miss": 1}, variables


@pytest.mark.parametrize("frames", ["on", "off"])
def test_attention_runs_the_backend_that_eager_does(gpu_machine, frames):
    cold, same, other = (
        gpu_machine().run(
            BACKENDS, TORCH_CUDNN_SDPA_DEPRIORITIZED=flag, COMPILE_CACHE_FRAMES=frames
        )
        for flag in (None, None, 1)
    )
    assert [len(set(run.report["ran"])) for run in (cold, same, other)] == [1, 1, 1]
    # The second graph is keyed after the first call has settled the order.
    assert same.graphs == {"aot hit": 2, "fx hit": 2}
