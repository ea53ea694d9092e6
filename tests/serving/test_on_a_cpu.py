import json
import os
import re
import shutil
import signal
import subprocess
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from benchmarks.vllm import python_with_vllm, small_model
from tests.support.servers import free_ports
from tests.support.waiting import wait_until

OWN_PROCESS = {"VLLM_ENABLE_V1_MULTIPROCESSING": "1"}


@pytest.fixture(scope="module", params=os.environ.get("TEST_VLLM", "").split())
def python(request):
    return python_with_vllm("cpu", request.param)


@pytest.fixture(scope="module")
def cold(replica, tmp_path_factory):
    return replica().run(small_model(tmp_path_factory.mktemp("model"), 1))


def test_another_path_checkpoint_and_pod_hit_with_the_engine_apart(replica, tmp_path):
    replica(**OWN_PROCESS).run(small_model(tmp_path / "first", 1, vocab_size=640))
    pod = {"HOSTNAME": "pod-2", "VLLM_PORT": free_ports(1)[0], "VLLM_LOOPBACK_IP": "127.0.0.1"}
    model = small_model(tmp_path / "second", 1, vocab_size=640, eos_token_id=7)
    fresh = replica(**OWN_PROCESS, **pod).run(model, seed=5, max_logprobs=7)
    fresh.assert_compiled_nothing()
    assert fresh.outcomes("model_info") == {"model_info hit": 1}


def _with_edit(file, old, new):
    def prepare(python, folder):
        """Returns variables under which vLLM is a tree of links, with one file edited."""
        [real] = Path(python).parents[1].glob("lib/*/site-packages/vllm")
        subprocess.run(["cp", "--recursive", "--symbolic-link", real, folder], check=True)
        source = (edited := folder / "vllm" / file).read_text()
        assert old in source
        edited.unlink()
        edited.write_text(source.replace(old, new, 1))
        return {"PYTHONPATH": folder}

    return prepare


def _with_a_plug_in(python, folder):
    (folder / "tuner.py").write_text("def register(): pass\n")
    (info := folder / "tuner-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: tuner\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[vllm.general_plugins]\ntuner = tuner:register\n")
    return {"PYTHONPATH": folder}


def _with_a_pass(python, folder):
    (folder / "passes.py").write_text("def tidy(graph): graph.eliminate_dead_code()\n")
    return {"PYTHONPATH": folder}


DOUBLED = _with_edit("model_executor/models/llama.py", "self.down_proj(x)", "self.down_proj(x * 2)")
NEWER = _with_edit("__init__.py", "import typing", "import typing; __version__ += '.post1'")
INT8 = {"num_bits": 8, "type": "int", "symmetric": True}
QUANTIZED = {
    "quant_method": "compressed-tensors",
    "format": "int-quantized",
    "ignore": ["lm_head"],
    "config_groups": {
        "all": {
            "targets": ["Linear"],
            "weights": INT8 | {"strategy": "channel"},
            "input_activations": INT8 | {"strategy": "token", "dynamic": True},
        }
    },
}
A_PASS = {"compilation_config": {"inductor_passes": {"post_grad_custom_pre_pass": "passes.tidy"}}}
# Each has its variables, its changes to the model and to the engine, and what `explain` must say.
CHANGES = {
    "model file": (DOUBLED, {}, {}, "the file llama.py changed"),
    "config": (None, {"rms_norm_eps": 0.5}, {}, "rms_norm_eps is 0.5"),
    "dtype": (None, {}, {"dtype": "float32"}, "dtype is torch.float32"),
    "quantization": (None, {"quantization_config": QUANTIZED}, {"dtype": "float32"}, "quant"),
    "version": (NEWER, {}, {}, "vLLM's version is .*post1"),
    "plug-in": (_with_a_plug_in, {}, {}, "plug-in tuner"),
    "pass": (_with_a_pass, {}, A_PASS, "post_grad_custom_pre_pass|inductor_passes"),
    "switch": (lambda *_: {"VLLM_USE_LAYERNAME": "0"}, {}, {}, "VLLM_USE_LAYERNAME"),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_misses_and_is_named(cold, replica, python, tmp_path, name):
    prepare, config, options, said = CHANGES[name]
    changed = replica(**(prepare(python, tmp_path) if prepare else {}))
    changed.run(small_model(tmp_path / "model", 1, **config), **options)
    frame = re.search(
        r"^frame LlamaModel.forward: miss.*?\n\n", changed.explanation() + "\n", re.M | re.S
    )[0]
    assert re.search(said, frame), frame
    assert "compile_cache/" not in frame


def test_a_model_that_is_not_compiled_ahead_of_time_hits(replica, tmp_path):
    model = small_model(tmp_path, 1)
    first, fresh = (replica(VLLM_USE_AOT_COMPILE="0").run(model) for _ in range(2))
    fresh.assert_compiled_nothing()
    assert fresh.answer == first.answer


def test_replicas_that_start_together_compile_once(replica, tmp_path):
    model = small_model(tmp_path, 1, intermediate_size=320)
    with ThreadPoolExecutor() as pool:
        both = list(pool.map(lambda it: it.run(model), [replica(), replica()]))
    assert sum("frame LlamaModel.forward: miss" in it.explanation() for it in both) == 1
    assert both[0].answer == both[1].answer


def test_tensor_parallel_ranks_hit(replica, tmp_path):
    model = small_model(tmp_path, 1)
    first, fresh = (replica(**OWN_PROCESS).run(model, tensor_parallel_size=2) for _ in range(2))
    fresh.assert_compiled_nothing(ranks=2)
    assert fresh.answer == first.answer


def test_a_pretrained_model_answers_as_without_the_cache(replica, tmp_path):
    from huggingface_hub import snapshot_download

    files = ["config.json", "model.safetensors"]
    model = snapshot_download("distilbert/distilgpt2", allow_patterns=files)
    stock = replica(COMPILE_CACHE_URL=None).run(model, dtype="float32")
    replica().run(model, dtype="float32")
    fresh = replica().run(shutil.copytree(model, tmp_path / "copy"), dtype="float32")
    fresh.assert_compiled_nothing()
    assert fresh.answer == stock.answer


def test_a_server_that_is_stopped_has_uploaded_its_work(replica, tmp_path):
    def serve(it, model):
        [port] = free_ports(1)
        flags = "--load-format dummy --skip-tokenizer-init --max-model-len 128 --max-num-seqs 4"
        command = ["-m", "vllm.entrypoints.cli.main", "serve", model, *flags.split()]
        server = it.start(*command, "--host", "127.0.0.1", "--port", port)
        try:
            wait_until(lambda: "startup complete" in it.log or server.poll() is not None, 240)
            asked = {
                "prompt": [1, 5, 9],
                "temperature": 0,
                "max_tokens": 4,
                "return_token_ids": True,
            }
            request = urllib.request.Request(
                f"http://127.0.0.1:{port}/v1/completions",
                json.dumps(asked).encode(),
                {"Content-Type": "application/json"},
            )
            with urllib.request.urlopen(request) as response:
                return json.load(response)["choices"][0]["token_ids"]
        finally:
            server.send_signal(signal.SIGTERM)
            server.wait(60)

    first, fresh = replica(**OWN_PROCESS), replica(**OWN_PROCESS)
    answer = serve(first, small_model(tmp_path / "first", 2))
    assert serve(fresh, small_model(tmp_path / "second", 2)) == answer
    fresh.assert_compiled_nothing()
    for it, served in ((first, 0), (fresh, 1)):
        assert re.search(f"with LlamaModel ready: .* {served} of 1 function served", it.log)
