"""A release's database work as a value: `planner` lists the operations, and `interpreter` carries them out."""
