"""Randomness by name: a draw depends on what it is for, never on what was drawn before it."""

import hashlib
import json

import numpy as np


def seed_for(*names: int | str) -> int:
    """A 63-bit seed that is the same on every machine."""
    return int.from_bytes(hashlib.sha256(json.dumps(names).encode()).digest()[:8], "big") >> 1


def rng_for(*names: int | str) -> np.random.Generator:
    return np.random.default_rng(seed_for(*names))
