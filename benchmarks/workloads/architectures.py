"""Takes one training step with each of some Transformers architectures, shrunk to one layer or two.

    python architectures.py llama bert vit

Prints a JSON line for each: its loss and gradients, and the frames that were traced.
"""

import json
import sys
from typing import Any

import torch
import transformers as hf

WIDTH, HEADS, VOCABULARY, LENGTH, PIXELS = 32, 2, 64, 8, 16
# Each architecture takes the settings that it has.
_SIZES = {
    "hidden_size d_model n_embd embedding_size dim word_embed_proj_dim": WIDTH,
    "intermediate_size d_ff ffn_dim encoder_ffn_dim decoder_ffn_dim hidden_dim": 2 * WIDTH,
    "moe_intermediate_size shared_expert_intermediate_size ffn_hidden_size": 2 * WIDTH,
    "num_attention_heads num_key_value_heads num_heads n_head n_heads attention_heads": HEADS,
    "encoder_attention_heads decoder_attention_heads": HEADS,
    "num_local_experts num_experts num_experts_per_tok": 2,
    "head_dim d_kv": WIDTH // HEADS,
    "rotary_dim": 4,
    "num_hidden_layers num_layers n_layer n_layers encoder_layers decoder_layers": 1,
    "num_decoder_layers pad_token_id bos_token_id eos_token_id decoder_start_token_id": 1,
    "vocab_size": VOCABULARY,
    "image_size": PIXELS,
    "patch_size": PIXELS // 2,
}
_OWN: dict[str, dict[str, Any]] = {
    "jamba": {"num_hidden_layers": 2, "attn_layer_period": 2, "attn_layer_offset": 1},
    "gpt_neo": {"attention_types": [[["global"], 1]]},
    "codegen": {"n_head": 4},
    "t5": {"decoder_start_token_id": 1},
    "resnet": {"depths": [1, 1], "hidden_sizes": [16, 32]},
    "convnext": {"depths": [1], "hidden_sizes": [16], "num_stages": 1, "patch_size": 4},
}
_HEADS = ("SEQ_TO_SEQ_CAUSAL_LM", "MASKED_LM", "CAUSAL_LM", "IMAGE_CLASSIFICATION")


def build(name: str) -> tuple[torch.nn.Module, dict[str, torch.Tensor]]:
    kind = hf.CONFIG_MAPPING[name]
    known = kind().to_dict()
    sizes = {key: size for keys, size in _SIZES.items() for key in keys.split() if key in known}
    config = kind(**sizes | _OWN.get(name, {}))
    config.use_cache, config.problem_type = False, "single_label_classification"
    head = next(head for head in _HEADS if kind in getattr(hf, f"MODEL_FOR_{head}_MAPPING"))
    model = getattr(hf, f"MODEL_FOR_{head}_MAPPING")[kind]
    model = (model[0] if isinstance(model, tuple) else model)(config).train()
    if head == "IMAGE_CLASSIFICATION":
        return model, {"pixel_values": torch.randn(2, 3, PIXELS, PIXELS), "labels": torch.arange(2)}
    tokens = torch.randint(2, VOCABULARY, (2, LENGTH))
    return model, {"input_ids": tokens, "labels": tokens.clone()}


def step(name: str) -> dict[str, Any]:
    torch.compiler.reset()
    torch.manual_seed(0)
    model, inputs = build(name)
    client = sys.modules.get("compile_cache")
    before = len(client.stats().events) if client else 0
    loss = torch.compile(model)(**inputs).loss
    loss.backward()
    gradients = [weight.grad for weight in model.parameters() if weight.grad is not None]
    events = client.stats().events[before:] if client else []
    frames = [event for event in events if event.kind == "frame"]
    return {
        "name": name,
        "result": [tensor.flatten().tolist() for tensor in (loss, *gradients)],
        "frames": len(frames),
        "traced": [
            f"{it.function}: {it.reason or it.outcome}" for it in frames if it.outcome != "hit"
        ],
    }


if __name__ == "__main__":
    for architecture in sys.argv[1:]:
        print(json.dumps(step(architecture)), flush=True)
