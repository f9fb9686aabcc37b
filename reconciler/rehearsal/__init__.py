"""Tries a planned change on prod's data: builds its tables with and without it, and compares them."""
