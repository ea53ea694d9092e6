"""vLLM's own wheel and compiler, with piecewise CUDA graphs. On the stand-in, no kernel runs."""

import json
import os
import subprocess

import pytest

from benchmarks.vllm import python_with_vllm, small_model
from tests.gpu.conftest import has_real_gpu
from tests.support.machines import ROOT

QWEN = {"architectures": ["Qwen3ForCausalLM"], "model_type": "qwen3", "head_dim": 64}
# The stand-in never gives a token, so there the replica only starts.
ENGINE = {"kv_cache_memory_bytes": 1 << 26} | ({} if has_real_gpu() else {"prompts": []})
BUILD = """
import json, sys
from tests.gpu import stand_in
print(json.dumps(stand_in.build(sys.argv[1], with_nvml=True)))
"""


@pytest.fixture(scope="module", params=os.environ.get("TEST_VLLM_CUDA", "").split())
def python(request):
    return python_with_vllm("cuda", request.param)


@pytest.fixture(scope="module")
def driver(python, tmp_path_factory):
    # FlashInfer would build its sampler with nvcc.
    variables = {"VLLM_USE_FLASHINFER_SAMPLER": "0", "TORCHINDUCTOR_COMPILE_THREADS": "1"}
    if has_real_gpu():
        return variables
    command = [python, "-c", BUILD, tmp_path_factory.mktemp("driver")]
    built = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE)
    return variables | json.loads(built.stdout) | {"STAND_IN_GPUS": "1"}


def test_a_fresh_replica_loads_the_pieces_and_captures_them(replica, driver, tmp_path):
    first, fresh = replica(**driver), replica(**driver, STAND_IN_HOST=2)
    first.run(small_model(tmp_path / "first", 4, **QWEN), **ENGINE)
    # The four layers have three kinds of piece, which vLLM tells apart by our keys.
    assert first.outcomes("frame", "aot", "fx") == {"frame miss": 1, "aot miss": 3, "fx miss": 3}
    fresh.run(small_model(tmp_path / "second", 4, **QWEN), **ENGINE)
    fresh.assert_compiled_nothing()
    assert (fresh.report["traced"], fresh.outcomes("aot", "fx")) == (0, {})
    assert "Capturing CUDA graphs" in fresh.log
    assert fresh.answer == first.answer
