"""The record of what is approved and what is live, which is kept on a git branch, and the lease that guards it."""
