"""Labelled images, the detectors and their metrics. Needs no workspace."""
