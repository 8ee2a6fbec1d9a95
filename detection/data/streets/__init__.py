"""Drawn street scenes in nuImages form, so that the experiment runs with no dataset."""
