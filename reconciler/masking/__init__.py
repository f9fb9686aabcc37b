"""Keeps masked values and secrets out of rows, logs and errors. Only `methods` loads Arrow."""
