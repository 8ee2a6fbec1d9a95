"""A workspace: a git and DVC repository that holds one experiment."""
