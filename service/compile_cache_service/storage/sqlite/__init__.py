"""The index, the event log and the tables in SQLite, for a server with a data folder."""
