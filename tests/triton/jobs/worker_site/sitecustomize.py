"""Gives Inductor's compile workers the GPU that is not there."""

from wrapt import register_post_import_hook


def plug(triton_helpers):
    from tests.triton import fake_gpu

    fake_gpu.plug_into_workers(triton_helpers)


register_post_import_hook(plug, "torch._inductor.runtime.triton_helpers")
