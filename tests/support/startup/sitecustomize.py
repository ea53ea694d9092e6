"""Shows Inductor no vector ISA beyond AVX2, so that tests count the same lookups on every host.

It probes AVX-512's extensions even when told that the ISA works.
"""

from wrapt import when_imported


@when_imported("torch._inductor.cpu_vec_isa")
def _narrow(module):
    supported = module.x86_isa_checker
    module.x86_isa_checker = lambda: [isa for isa in supported() if isa == "avx2"]
