"""Looks up and stores AOTAutograd's and Inductor's graphs. Start with graph.py."""
