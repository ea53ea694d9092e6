"""Shares shape profiles, which record the inputs of a job's compiled functions that vary."""
