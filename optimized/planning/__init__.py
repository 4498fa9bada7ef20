"""Pure Python: a problem, a thread count and an instruction set go in; a schedule of tasks comes out."""
