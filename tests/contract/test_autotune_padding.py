# Inductor pads only on a real GPU, so this asks what it would ask, in its order.
PADDING = """
from torch._inductor.fx_passes import pad_mm
from tests.triton import fake_gpu

fake_gpu.plug_into_torch()
callers = [value for value in vars(pad_mm).values() if hasattr(value, "__code__")]
pair = {"get_cached_should_pad", "is_padded_faster"}
known = [pad_mm.get_cached_should_pad("product")]
if known == [None]:
    known.append(pad_mm.is_padded_faster("product", 2.0, float(sys.argv[1])))
known.append(pad_mm.get_cached_should_pad("product"))
report(any(pair <= set(caller.__code__.co_names) for caller in callers), known=known)
"""


def test_whether_to_pad_is_benchmarked_once(triton_machine):
    first = triton_machine(forked=True).run(PADDING, 3.0)
    assert (first.report["known"], first.outcomes()) == ([None, False, False], {"autotune miss": 1})
    second = triton_machine(forked=True).run(PADDING, 1.0)
    assert (second.report["known"], second.outcomes()) == ([False, False], {"autotune hit": 1})
    assert second.correct
