"""Builds tables aside and tests them, so that a release, or `run --full-refresh`, can switch to them at once."""
