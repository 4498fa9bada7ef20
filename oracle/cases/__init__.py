"""What is tried: the cases that a function takes, drawn by Hypothesis or made from a user's problems."""

from .. import operations as operations  # so that the built-in ones are registered
