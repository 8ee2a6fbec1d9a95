"""Sizes that the small model is built on."""

FOLD = 4
"""A model without a VAE folds squares of this many pixels a side into channels."""
NORM_GROUPS = 8
