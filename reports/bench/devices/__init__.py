"""Timing on a device. `rotation` is the method; `torch_device` and `opencl_device` are what it runs on."""
