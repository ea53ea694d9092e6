"""Trains a small Llama from random weights. It knows nothing of any cache.

    COMPILE_CACHE_URL=http://HOST:PORT python train_llama.py

The last line printed is JSON: the seconds from torch.compile to the end of the first optimiser
step, and the loss of every step.
"""

import json
import time

import torch
from transformers import LlamaConfig, LlamaForCausalLM

STEPS = 5
VOCABULARY = 2000


def main() -> None:
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=256,
        intermediate_size=688,
        num_hidden_layers=6,
        num_attention_heads=4,
        use_cache=False,
    )
    model = LlamaForCausalLM(config)
    optimiser = torch.optim.AdamW(model.parameters(), lr=1e-3)
    tokens = torch.randint(VOCABULARY, (2, 64))

    start = time.perf_counter()
    compiled = torch.compile(model)

    def step() -> float:
        optimiser.zero_grad()
        loss = compiled(input_ids=tokens, labels=tokens.clone()).loss
        loss.backward()
        optimiser.step()
        return float(loss.item())

    losses = [step()]
    first_step_seconds = time.perf_counter() - start
    losses += [step() for _ in range(STEPS - 1)]
    print(json.dumps({"first_step_seconds": first_step_seconds, "losses": losses}))


if __name__ == "__main__":
    main()
