"""The one training loop, and running models on devices and in several processes."""
