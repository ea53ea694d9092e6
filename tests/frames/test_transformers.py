"""A real library's model does far more in Python than any case written here."""

LLAMA = """
    import transformers

    sizes = dict(hidden_size=16, intermediate_size=16, num_attention_heads=2, num_hidden_layers=1)
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=16, **sizes)).eval()
    inputs = dict(input_ids=torch.arange(8).view(1, 8), use_cache=False)
    with torch.no_grad():
        ours, eager = torch.compile(model)(**inputs).logits, model(**inputs).logits
    report(torch.allclose(ours, eager, atol=1e-5))
"""


def test_a_fresh_machine_traces_no_frame_of_a_llama(machine):
    runs = [machine().run(LLAMA) for _ in range(2)]
    assert [run.correct for run in runs] == [True, True]
    outcomes = [run.outcomes("frame") for run in runs]
    assert outcomes == [{"frame miss": 1}, {"frame hit": 1}], runs[1].reasons("frame")
