import kernelgate


@kernelgate.supports(dtypes=["f32"])
def linear(x, w):
    return x @ w.T
