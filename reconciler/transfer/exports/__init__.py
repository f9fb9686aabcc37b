"""Writes an Export's files or tables."""
