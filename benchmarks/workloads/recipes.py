"""Ordinary training and inference recipes, each as small as it can be.

python recipes.py optimizer|flex-attention|int8|trainer-lora [--eager]
torchrun --nproc-per-node 2 recipes.py tensor-parallel [--eager]
"""

import argparse
import tempfile

import torch
import torch.distributed as dist
from group import process_group
from timing import Stopwatch
from torch import nn


def total(tensor: torch.Tensor) -> float:
    return tensor.detach().double().abs().sum().item()


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.up, self.down = nn.Linear(8, 16), nn.Linear(16, 8)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.down(self.up(x).relu())


def tensor_parallel(compiles: bool) -> None:
    from torch.distributed.tensor import parallel

    def step() -> float:
        loss = block(torch.ones(2, 8)).sum()
        loss.backward()
        return total(loss)

    with process_group():
        plan = {"up": parallel.ColwiseParallel(), "down": parallel.RowwiseParallel()}
        block = parallel.parallelize_module(Block(), dist.init_device_mesh("cpu", (2,)), plan)
        dist.barrier()
        stopwatch = Stopwatch()
        if compiles:
            block.compile(fullgraph=True)
        stopwatch.report([step()], again=step)


def optimizer(compiles: bool) -> None:
    """Takes three steps, as the first makes the optimizer's state."""
    model = nn.Linear(8, 8)
    adam = torch.optim.AdamW(model.parameters(), lr=torch.tensor(1e-2))
    stopwatch = Stopwatch()
    update = torch.compile(adam.step) if compiles else adam.step

    def step() -> float:
        model(torch.ones(2, 8)).sum().backward()
        update()
        adam.zero_grad()
        return total(model.weight)

    stopwatch.report([step() for _ in range(3)], again=step)


@torch.no_grad()
def flex_attention(compiles: bool) -> None:
    from torch.nn.attention import flex_attention as flex

    query = torch.randn(1, 2, 128, 16)
    mask = flex.create_block_mask(lambda b, h, q, k: q >= k, None, None, 128, 128, device="cpu")
    stopwatch = Stopwatch()
    attend = torch.compile(flex.flex_attention) if compiles else flex.flex_attention

    def step() -> float:
        return total(attend(query, query, query, block_mask=mask))

    stopwatch.report([step()], again=step)


@torch.no_grad()
def int8(compiles: bool) -> None:
    from torchao.quantization import Int8WeightOnlyConfig, quantize_

    model, inputs = nn.Sequential(nn.Linear(32, 32), nn.ReLU()).eval(), torch.randn(4, 32)
    quantize_(model, Int8WeightOnlyConfig())
    stopwatch = Stopwatch()
    if compiles:
        model = torch.compile(model)
    stopwatch.report([total(model(inputs))], again=lambda: model(inputs))


def trainer_lora(compiles: bool) -> None:
    """Takes four steps, with gradient checkpointing and batches of varying length."""
    import peft
    import transformers as hf

    def collate(rows: list[dict[str, torch.Tensor]]) -> dict[str, torch.Tensor]:
        ids = nn.utils.rnn.pad_sequence([row["input_ids"] for row in rows], batch_first=True)
        labels = ids.masked_fill(ids == 0, -100)
        return {"input_ids": ids, "attention_mask": (ids > 0).long(), "labels": labels}

    config = hf.LlamaConfig(
        hidden_size=16,
        intermediate_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        vocab_size=64,
        use_cache=False,
    )
    lora = peft.LoraConfig(r=2, target_modules=["q_proj", "v_proj"], task_type="CAUSAL_LM")
    model = peft.get_peft_model(hf.LlamaForCausalLM(config), lora)
    data = [{"input_ids": torch.randint(3, 64, (n,))} for n in (9, 11, 14, 20, 12, 17, 23, 10)]
    arguments = hf.TrainingArguments(
        tempfile.mkdtemp(),
        use_cpu=True,
        torch_compile=compiles,
        gradient_checkpointing=True,
        per_device_train_batch_size=2,
        max_steps=4,
        report_to=[],
        save_strategy="no",
        disable_tqdm=True,
    )
    trainer = hf.Trainer(model, arguments, train_dataset=data, data_collator=collate)
    stopwatch = Stopwatch()
    stopwatch.report([trainer.train().training_loss])


RECIPES = {
    recipe.__name__.replace("_", "-"): recipe
    for recipe in (tensor_parallel, optimizer, flex_attention, int8, trainer_lora)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("recipe", choices=RECIPES)
    parser.add_argument("--eager", action="store_true")
    options = parser.parse_args()
    torch.manual_seed(0)
    RECIPES[options.recipe](not options.eager)
