"""PyTorch on the CPU."""

from .torch_calls import TorchCalls

_calls = TorchCalls("cpu")

conv, linear = _calls.conv, _calls.linear
conv_backward_data = _calls.conv_backward_data
conv_backward_weights = _calls.conv_backward_weights
conv_backward_bias = _calls.conv_backward_bias
max_pool, max_pool_backward = _calls.max_pool, _calls.max_pool_backward
avg_pool, avg_pool_backward = _calls.avg_pool, _calls.avg_pool_backward
