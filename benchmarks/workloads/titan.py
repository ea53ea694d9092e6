"""torchtitan 0.3's Llama 3 with FSDP2, selective checkpointing and a compiled loss, on gloo.

    torchrun --nproc-per-node 2 titan.py [--eager]

The device is the CPU, and SDPA stands in for flex attention.
"""

import sys
import tempfile
import types

import torch
import torch.distributed as dist
import torchtitan.tools.utils as devices
from group import process_group
from timing import Stopwatch

# torchtitan's other modules read these as they are imported.
devices.device_type, devices.device_module = "cpu", torch.cpu

from torchtitan.components.loss import CrossEntropyLoss  # noqa: E402
from torchtitan.config import CompileConfig, ParallelismConfig, TrainingConfig  # noqa: E402
from torchtitan.distributed import ParallelDims, utils  # noqa: E402
from torchtitan.distributed.activation_checkpoint import SelectiveAC  # noqa: E402
from torchtitan.models import llama3  # noqa: E402
from torchtitan.models.common.attention import ScaledDotProductAttention  # noqa: E402


def on_meta_device(parallelism: ParallelismConfig) -> torch.nn.Module:
    llama3.get_attention_config = lambda _: ScaledDotProductAttention.Config()
    config = llama3.llama3_configs["debugmodel"](attn_backend="flex")
    config.layers = config.layers[:2]
    config.update_from_config(config=types.SimpleNamespace(parallelism=parallelism))
    with torch.device("meta"):
        return config.build()


def main() -> None:
    torch.manual_seed(0)
    parallelism = ParallelismConfig(spmd_backend="partial_dtensor")
    compiling = CompileConfig(enable="--eager" not in sys.argv)
    utils.set_spmd_backend(parallelism.spmd_backend)
    dims = ParallelDims.from_config(parallelism, dist.get_world_size())
    dims.build_mesh()
    model = on_meta_device(parallelism)

    # torchtitan calls torch.compile while it shards, so sharding and initialising are timed too.
    dist.barrier()
    stopwatch = Stopwatch()
    llama3.parallelize_llama(
        model,
        parallel_dims=dims,
        training=TrainingConfig(mixed_precision_param="float32"),
        parallelism=parallelism,
        compile_config=compiling,
        ac_config=SelectiveAC.Config(),
        dump_folder=tempfile.mkdtemp(),
    )
    for module in model.modules():  # gloo has no PREMUL_SUM
        if hasattr(module, "set_force_sum_reduction_for_comms"):
            module.set_force_sum_reduction_for_comms(True)
    model.to_empty(device="cpu")
    with torch.no_grad():
        model.init_weights(buffer_device=None)
    loss_of = CrossEntropyLoss.Config(global_vocab_size=2048).build(compile_config=compiling)
    optimizer, tokens = torch.optim.SGD(model.parameters(), 1e-3), torch.arange(32).view(2, 16)

    def step() -> float:
        with utils.get_spmd_context(parallel_dims=dims)():
            loss, _ = loss_of(model(tokens), tokens)
            loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    stopwatch.report([step()], again=step)


if __name__ == "__main__":
    with process_group():
        main()
