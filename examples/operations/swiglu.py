"""SwiGLU in torch. Autograd gives the reference for its gradient."""

import torch

import kernelgate


@kernelgate.operation("... width, ... width -> ... width", independent="width")
def swiglu(gate, up):
    return kernelgate.stored(torch.nn.functional.silu(gate)) * up


@kernelgate.implements(swiglu)
@kernelgate.supports(arrays="torch")
def forward(gate, up):
    activated = (gate.float() * torch.sigmoid(gate.float())).to(gate.dtype)
    return activated * up


@kernelgate.implements(swiglu.backward)
@kernelgate.supports(arrays="torch", finite=True)
def backward(grad, gate, up):
    dtype, (grad, gate, up) = gate.dtype, (grad.float(), gate.float(), up.float())
    sigmoid = torch.sigmoid(gate)
    slope = sigmoid * (1 + gate * (1 - sigmoid))
    return (grad * up * slope).to(dtype), (grad * gate * sigmoid).to(dtype)
