"""Tells a slower kernel from a noisy machine."""
