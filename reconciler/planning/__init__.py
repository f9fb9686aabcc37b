"""Decides, with no I/O, what is pending, what ships together, in which order, and what it breaks."""
