"""The databases. `base/` has what they share, and each other folder has all of one engine."""
