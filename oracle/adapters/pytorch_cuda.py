"""PyTorch on the first CUDA device, with its default settings: cuDNN may use TF32."""

from functools import partial

from .torch_calls import torch
from .torch_transformer import TransformerCalls

if not torch.cuda.is_available():
    raise ImportError(
        f"PyTorch {torch.__version__} sees no CUDA device: install a CUDA build and driver, "
        "or use the backend torch"
    )

__getattr__ = partial(getattr, TransformerCalls("cuda"))
