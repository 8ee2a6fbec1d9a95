"""What an experiment will cost on this machine."""
