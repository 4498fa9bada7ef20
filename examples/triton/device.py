"""Where the examples run: on a GPU, or with TRITON_INTERPRET=1 on the CPU. BUG=1 gives each its bug."""

import os

BUG = os.environ.get("BUG") == "1"

if os.environ.get("TRITON_INTERPRET") == "1":  # whose bf16 is wrong
    SUPPORTS = {"arrays": "torch", "device": "cpu:0", "dtypes": ["f32", "f16"]}
else:
    SUPPORTS = {"arrays": "torch", "device": "cuda", "contract": "tensor_core"}
