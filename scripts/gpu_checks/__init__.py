"""The checks that need a GPU. `__main__` runs them; each other module is a backend for one of them."""

import os

DEVICE = os.environ.get("GPU_CHECKS_DEVICE", "cuda")
ON_DEVICE = {"arrays": "torch", "device": DEVICE}
