"""Labelled images as a dataset for another trainer."""
