"""`serve`: the embedded scheduler, and all that keeps it going on a production host."""
