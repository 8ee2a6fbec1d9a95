"""From scores to a verdict: does the synthetic data help, by how much, and at what cost?"""
