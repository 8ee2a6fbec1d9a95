"""Metrics, the bootstrap, and stored detections."""
