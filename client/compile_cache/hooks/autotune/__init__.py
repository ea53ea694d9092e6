"""Shares the choices that Inductor and Triton make by benchmarking."""
