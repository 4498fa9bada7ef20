"""Proves deep-learning kernels right and keeps them fast."""
