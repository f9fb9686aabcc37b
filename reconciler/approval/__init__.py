"""Decides which versions on prod are approved, from git and the forge's reviews."""
