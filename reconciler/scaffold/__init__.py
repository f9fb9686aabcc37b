"""Getting started: the files of a new repo, and the demo."""
