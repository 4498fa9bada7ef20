"""Stored results: their fields, and how they are written and read."""
