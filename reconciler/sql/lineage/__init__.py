"""Column lineage in two steps: `reduce_*` turn sqlglot's tree into our own, and `resolve*` bind that to columns."""
