"""File stores and file formats."""
