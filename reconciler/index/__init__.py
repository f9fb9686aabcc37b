"""The RepoState of a commit or a working tree, and the stored index that makes it cheap to get."""
