"""Working on one's own: building the working tree in a sandbox, and looking at rows and tests, there or in prod."""
