"""Caches what the C++ compiler builds: kernels, AOTInductor's objects and ISA probes."""
