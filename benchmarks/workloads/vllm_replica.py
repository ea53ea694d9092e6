"""A vLLM replica that knows nothing of any cache: it starts, and answers one prompt.

    python vllm_replica.py MODEL [JSON of further arguments for LLM, and "prompts"]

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
    prompts = further.pop("prompts", [[1, 5, 9, 30]])
    llm = LLM(model, **options | further)
    answers = [llm.generate({"prompt_token_ids": it}, sampling)[0].outputs[0] for it in prompts]
    report = {
        "seconds": time.perf_counter() - start,
        "tokens": [token for answer in answers for token in answer.token_ids],
        "logprobs": [
            it.logprob for one in answers for step in one.logprobs for it in step.values()
        ],
        # This counts only in this process, so it is 0 if the engine has its own.
        "traced": torch._dynamo.utils.counters["stats"]["unique_graphs"],
    }
    print(json.dumps(report), flush=True)
