"""`cachectl`. Commands import what is slow to load only when they run."""
