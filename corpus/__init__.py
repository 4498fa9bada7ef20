"""Right kernels and planted faults that measure the gate. Run `python -m corpus` in the checkout's root."""
