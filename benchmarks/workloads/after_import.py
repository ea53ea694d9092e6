"""Imports the modules that it is given, then trains a small model for one step."""

import importlib
import json
import sys
import time

import torch

for name in sys.argv[1:]:
    importlib.import_module(name)

torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(16, 16), torch.nn.GELU(), torch.nn.LayerNorm(16))
start = time.perf_counter()
loss = torch.compile(model)(torch.randn(4, 16)).square().mean()
loss.backward()
seconds = time.perf_counter() - start

import compile_cache  # noqa: E402

stats = compile_cache.stats()
others = [f"{it.kind} {it.outcome}: {it.reason}" for it in stats.events if it.outcome != "hit"]
facts = {"hits": stats.hits, "others": others, "key_seconds": stats.key_seconds}
print(json.dumps({"seconds": seconds, "loss": loss.item(), **facts}))
