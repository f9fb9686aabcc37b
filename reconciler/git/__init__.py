"""Reads and writes the git repository: objects, commits and the refs that a team shares."""
