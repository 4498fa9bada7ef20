"""The primitives. Each checks its arguments and describes the call; `routines.kernel` does the rest."""
