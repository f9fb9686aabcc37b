"""Everything after the merge: `apply` publishes the approved versions, and records the results."""
