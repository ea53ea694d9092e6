"""An ordinary torch.compile job that knows nothing of any cache.

    python first_step.py llama|gpt2|bert|resnet|mlp|breaks [--eager] [--infer] [--lengths 64,96]

Prints one JSON line: seconds from torch.compile to the end of the last step (imports and model
construction left out), the seconds that the same steps take again (the limit for any cache), the
losses, and PyTorch's own cache counters. Weights are seeded, so the losses of a cached run must
equal those of a cold run.
"""

import argparse
from typing import Any

import torch
from timing import Stopwatch

VOCABULARY = 2000
BATCH = 2
MODELS = ("mlp", "llama", "gpt2", "bert", "resnet", "breaks")


class Mlp(torch.nn.Module):
    """The smallest job: one frame, a few kernels, no dependency beyond torch."""

    def __init__(self) -> None:
        super().__init__()
        self.embed = torch.nn.Embedding(VOCABULARY, 64)
        self.body = torch.nn.Sequential(
            torch.nn.LayerNorm(64), torch.nn.GELU(), torch.nn.Linear(64, VOCABULARY)
        )

    def forward(self, input_ids: torch.Tensor, labels: torch.Tensor) -> dict[str, torch.Tensor]:
        logits = self.body(self.embed(input_ids))
        return {"loss": torch.nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten())}


def with_breaks(count: int) -> torch.nn.Module:
    """One function that breaks its graph `count` times, with another graph between each two."""
    steps = "".join(f"    x = self.stages[{n}](x)\n    graph_break()\n" for n in range(count))
    source = (
        "def forward(self, input_ids, labels):\n    x = self.embed(input_ids)\n"
        f"{steps}    return {{'loss': x.square().mean()}}\n"
    )
    scope = {"graph_break": torch._dynamo.graph_break, "__name__": __name__}
    exec(compile(source, "breaks.py", "exec"), scope)
    model = type("Breaks", (torch.nn.Module,), {"forward": scope["forward"]})()
    model.embed = torch.nn.Embedding(VOCABULARY, 16)
    model.stages = torch.nn.ModuleList(
        torch.nn.Linear(16 + n, 17 + n, bias=False) for n in range(count)
    )
    return model


def build(name: str, layers: int) -> torch.nn.Module:
    if name == "mlp":
        return Mlp()
    if name == "breaks":
        return with_breaks(50)
    import transformers as hf

    sizes: dict[str, Any] = {
        "vocab_size": VOCABULARY,
        "hidden_size": 256,
        "num_hidden_layers": layers,
        "num_attention_heads": 4,
    }
    if name == "llama":
        return hf.LlamaForCausalLM(hf.LlamaConfig(**sizes, intermediate_size=688, use_cache=False))
    if name == "gpt2":
        return hf.GPT2LMHeadModel(hf.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0))
    if name == "bert":
        return hf.BertForMaskedLM(hf.BertConfig(**sizes, intermediate_size=1024))
    config = hf.ResNetConfig(
        depths=[2, 2, 2, 2],
        hidden_sizes=[32, 64, 128, 256],
        embedding_size=32,
        layer_type="basic",
        problem_type="single_label_classification",  # else set by step one, forcing a recompile
    )
    return hf.ResNetForImageClassification(config)


def batch(name: str, length: int) -> dict[str, torch.Tensor]:
    if name == "resnet":
        pixels = torch.randn(BATCH, 3, length, length)
        return {"pixel_values": pixels, "labels": torch.arange(BATCH) % 2}
    tokens = torch.randint(VOCABULARY, (BATCH, length))
    return {"input_ids": tokens, "labels": tokens.clone()}


def on_gpu(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to("cuda", torch.bfloat16 if tensor.is_floating_point() else None)


def integers(text: str) -> list[int]:
    return [int(word) for word in text.replace(",", " ").split()]


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("model", type=str.lower, choices=MODELS)
    parser.add_argument("--layers", type=int, default=6, help="of a transformer")
    parser.add_argument("--infer", action="store_true")
    parser.add_argument("--lengths", type=integers, default=[64], help="one step per length")
    parser.add_argument("--gpu", action="store_true", help="in bfloat16")
    parser.add_argument("--mode", help="of torch.compile")
    parser.add_argument("--eager", action="store_true", help="compile nothing")
    args = parser.parse_args()

    torch.manual_seed(0)
    model = build(args.model, args.layers).train(not args.infer)
    batches = [batch(args.model, length) for length in args.lengths]
    if args.gpu:
        model.to("cuda", torch.bfloat16)
        batches = [{name: on_gpu(value) for name, value in inputs.items()} for inputs in batches]

    def step(inputs: dict[str, torch.Tensor]) -> float:
        if args.gpu:
            model.zero_grad()  # CUDA graphs overwrite the last step's gradients
        with torch.set_grad_enabled(not args.infer):
            loss = model(**inputs)["loss"]
        if not args.infer:
            loss.backward()
        return float(loss.item())

    stopwatch = Stopwatch()
    if not args.eager:
        model = torch.compile(model, mode=args.mode)
    stopwatch.report(list(map(step, batches)), again=lambda: list(map(step, batches)))


if __name__ == "__main__":
    main()
