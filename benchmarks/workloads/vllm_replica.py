"""A vLLM replica that knows nothing of any cache: it starts, and answers one prompt.

    python vllm_replica.py MODEL [JSON of further arguments for LLM]

A folder with only a config.json gets dummy weights. Prints one JSON line, whose seconds run from
making the engine to the last token.
"""

import json
import sys
import time
from pathlib import Path

if __name__ == "__main__":
    import torch
    from vllm import LLM, SamplingParams

    model, further = sys.argv[1], json.loads("".join(sys.argv[2:]) or "{}")
    has_weights = any(Path(model).glob("*.safetensors"))
    options = {
        "load_format": "auto" if has_weights else "dummy",
        "skip_tokenizer_init": True,
        "max_model_len": 128,
        "max_num_batched_tokens": 128,
        "max_num_seqs": 4,
    }
    sampling = SamplingParams(
        temperature=0, max_tokens=6, detokenize=False, ignore_eos=True, logprobs=0
    )
    start = time.perf_counter()
    llm = LLM(model, **options | further)
    output = llm.generate([{"prompt_token_ids": [1, 5, 9, 30]}], sampling)[0].outputs[0]
    report = {
        "seconds": time.perf_counter() - start,
        "tokens": list(output.token_ids),
        "logprobs": [[it.logprob for it in step.values()] for step in output.logprobs],
        # This counts only in this process, so it is 0 if the engine has its own.
        "traced": torch._dynamo.utils.counters["stats"]["unique_graphs"],
    }
    print(json.dumps(report), flush=True)
