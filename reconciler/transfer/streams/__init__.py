"""Publishes Streams, and copies their sources' changes to their targets."""
