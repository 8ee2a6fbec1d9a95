"""Readers for the datasets that users bring. Each turns a folder into a `Source`."""
