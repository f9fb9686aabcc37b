"""Runs a Pipeline's steps."""
