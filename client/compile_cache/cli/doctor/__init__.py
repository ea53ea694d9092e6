"""The checks of `cachectl doctor`."""
