"""Shape profiles: which inputs of a job's compiled functions vary."""
