"""The executors that kinds name. Each takes a run's work and an Attempt, and returns what was loaded."""
