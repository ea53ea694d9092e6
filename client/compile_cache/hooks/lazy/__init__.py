"""Traces functions on `torch._lazy` tensors."""
