"""The Snapshot of a commit or a working tree, and the index that makes it cheap."""
