import numpy as np
import pytest

from kernelgate import reference
from kernelgate.problems import parse_descriptor
from kernelgate.reference import wide_filters


@pytest.mark.parametrize(
    "descriptor",
    [
        "g2mb2ic4oc6_iw2100ow4kw1030sw3dw1pw-2ew-30",
        "mb3ic2oc3_ih30oh2kh33sh2ph4_iw40ow2kw40pw0",
        "g3mb1ic3oc3_id9od1kd9pd0_ih7oh2kh8sh9ph8_iw8ow1kw8pw0",
        "mb0ic2oc0iw300kw300",
    ],
)
def test_the_same_sums_as_tap_by_tap(descriptor, monkeypatch):
    p, rng = parse_descriptor(descriptor)[0], np.random.default_rng(0)
    x, w, dy = (rng.integers(-9, 10, shape).astype(float) for shape in (p.x_shape, p.w_shape, p.y_shape))
    x.reshape(-1)[5:6], w.reshape(-1)[:1] = np.nan, np.inf
    window = {"stride": p.stride, "padding": p.padding, "dilation": p.dilation, "groups": p.groups}

    def passes():
        return (
            reference.conv(x, w, **window),
            reference.conv_backward_data(dy, w, input_shape=p.x_shape, **window),
            reference.conv_backward_weights(x, dy, kernel_size=p.kernel_size, **window),
        )

    assert wide_filters.is_wide(p)
    by_window = passes()
    monkeypatch.setattr(wide_filters, "is_wide", lambda problem: False)
    for got, expected in zip(by_window, passes(), strict=True):
        np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize(
    "descriptor",
    [
        "g2mb2ic4oc6_iw2100ow4kw1030sw3dw1pw-2ew-30",
        "mb3ic2oc3_ih30oh2kh33sh2ph4_iw40ow2kw40pw0",
        "g2mb2ic6oc4_ih70oh2kh35sh3dh1ph1_iw31ow2kw32sw2pw2",
        "g3mb2ic3oc6_id9od1kd9pd0_ih7oh2kh8sh9ph8_iw8ow1kw8pw0",
    ],
)
def test_the_same_sums_as_torch(descriptor):
    torch = pytest.importorskip("torch")
    p, rng = parse_descriptor(descriptor)[0], np.random.default_rng(1)
    assert wide_filters.is_wide(p)
    x, w, dy = (rng.integers(-99, 100, shape).astype(float) for shape in (p.x_shape, p.w_shape, p.y_shape))
    their_x, their_w = torch.tensor(x, requires_grad=True), torch.tensor(w, requires_grad=True)
    padded = torch.nn.functional.pad(their_x, [pad for pair in reversed(p.padding) for pad in pair])
    convolve = getattr(torch.nn.functional, f"conv{p.rank}d")
    y = convolve(padded, their_w, stride=p.stride, dilation=p.dilation, groups=p.groups)
    y.backward(torch.tensor(dy))

    np.testing.assert_array_equal(wide_filters.conv(x, w, p), y.detach().numpy())
    np.testing.assert_array_equal(wide_filters.conv_backward_data(dy, w, p), their_x.grad.numpy())
    np.testing.assert_array_equal(wide_filters.conv_backward_weights(x, dy, p), their_w.grad.numpy())
