"""What keys are made of. Nothing here imports torch; docs/keys.md says what a key covers."""
