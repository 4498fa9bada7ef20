"""PyTorch on the CPU."""

from .torch_transformer import CpuCalls

_calls = CpuCalls("cpu")

conv, linear = _calls.conv, _calls.linear
conv_backward_data = _calls.conv_backward_data
conv_backward_weights = _calls.conv_backward_weights
conv_backward_bias = _calls.conv_backward_bias
max_pool, max_pool_backward = _calls.max_pool, _calls.max_pool_backward
avg_pool, avg_pool_backward = _calls.avg_pool, _calls.avg_pool_backward

softmax, softmax_backward = _calls.softmax, _calls.softmax_backward
log_softmax, log_softmax_backward = _calls.log_softmax, _calls.log_softmax_backward
cross_entropy, cross_entropy_backward = _calls.cross_entropy, _calls.cross_entropy_backward
layer_norm, layer_norm_backward = _calls.layer_norm, _calls.layer_norm_backward
rms_norm, rms_norm_backward = _calls.rms_norm, _calls.rms_norm_backward
attention, attention_backward = _calls.attention, _calls.attention_backward
matmul, linear_backward_data = _calls.matmul, _calls.linear_backward_data
linear_backward_weights = _calls.linear_backward_weights
quantized_linear, scaled_matmul = _calls.quantized_linear, _calls.scaled_matmul
