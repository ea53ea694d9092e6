"""Holds what is particular to vLLM. All else that serves it is general; see `frames/`."""
