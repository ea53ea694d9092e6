"""Connects shape profiles to Dynamo's profile-guided optimisation."""
