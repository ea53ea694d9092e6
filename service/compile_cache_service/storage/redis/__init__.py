"""The index, the event log and the tables in Redis, which every replica shares."""
