"""The blob stores (a folder and S3), and the tiers that stand in front of S3."""
