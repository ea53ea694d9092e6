"""The commands that `root.py` lists. Each imports heavy modules only when it runs."""
