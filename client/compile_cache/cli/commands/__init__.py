"""Each module here lists its commands in COMMANDS, and imports heavy modules only to run them."""
