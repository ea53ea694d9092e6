"""The work of `cachectl export` and `cachectl import`."""
