"""The DVC stages, their settings, and what they share: scratch folders and the training loop."""
