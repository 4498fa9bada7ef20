"""The compiled parts: one launcher, and one build of the kernels per instruction set."""
