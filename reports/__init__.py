"""Benchmarks, the regression test, and results as text, JSON, JUnit XML and HTML."""
