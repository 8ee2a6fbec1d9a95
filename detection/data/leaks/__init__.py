"""Images that must not lie on both sides of a split: copies of a photo, and frames of a clip."""
