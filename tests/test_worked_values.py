"""Small cases that can be checked by hand, and that CNN libraries often get wrong."""

import math
import operator

import numpy as np
import pytest
from guarded import guard_every_buffer
from helpers import assert_close, counting, every_device, image

import tatamu
from tatamu import nn
from tatamu.nn import functional as F

X = [[1, 3, 2, 4], [5, 7, 6, 0], [2, 2, 9, 1], [4, 0, 3, 3]]
STRIPES = [[0, 1, 2, 3], [1, 2, 3, 0], [2, 3, 0, 1], [3, 0, 1, 2]]
FILTER = [[0, 1, 2], [1, 2, 0], [2, 0, 1]]
FILTERED = [[2, 7, 9, 14], [7, 14, 23, 6], [9, 23, 8, 4], [14, 6, 4, 6]]

pytestmark = every_device
any_channels = pytest.mark.parametrize("channels", [1, 8, 19])


class Function(nn.Module):
    def __init__(self, function):
        self.forward = function


def run(function, device, *arrays):
    one, many = (tatamu.compile(Function(function), device=device, threads=n) for n in (1, 3))
    np.testing.assert_array_equal(result := one(*arrays), many(*arrays))
    return result


def gradient(function, device, x):
    one, many = (tatamu.grad(lambda x: function(x).sum(), device=device, threads=n) for n in (1, 3))
    np.testing.assert_array_equal(result := one(x), many(x))
    return result


def test_convolution(device):
    layer = nn.Conv2d(1, 1, 3, padding=1, bias=False)
    layer.weight.data = image(FILTER)
    assert_close(run(layer, device, image(STRIPES)), image(FILTERED))


def test_channels_are_summed(device):
    orange, weights = (np.reshape(x, (1, 3, 1, 1)) for x in ([255, 192, 0], [1, 2, 3]))
    assert_close(run(F.conv2d, device, orange, weights), image([[639]]))


@any_channels
def test_pooling(device, channels):
    x = image(X, channels)
    assert_close(run(nn.AvgPool2d(2), device, x), image([[4, 3], [2, 4]], channels))
    assert_close(run(nn.MaxPool2d(2), device, x), image([[7, 6], [4, 9]], channels))


@any_channels
def test_ceil_mode_drops_a_window_that_starts_in_the_padding(device, channels):
    x = counting(3, 3, channels)
    for layer, want in [
        (nn.MaxPool2d(2, 2, 1, ceil_mode=True), [[1, 3], [7, 9]]),
        (nn.AvgPool2d(2, 2, 1, ceil_mode=True), [[0.25, 1.25], [2.75, 7]]),
        (nn.MaxPool2d(2, 2, 0, ceil_mode=True), [[5, 6], [8, 9]]),
    ]:
        assert_close(run(layer, device, x), image(want, channels))


@any_channels
def test_an_average_counts_padding_but_not_overhang(device, channels):
    for counts_padding, want in [
        (True, [[14 / 9, 10 / 3, 2], [19 / 3, 11, 6], [4.5, 7.5, 4]]),
        (False, [[3.5, 5, 6], [9.5, 11, 12], [13.5, 15, 16]]),
    ]:
        layer = nn.AvgPool2d(3, 2, 1, ceil_mode=True, count_include_pad=counts_padding)
        assert_close(run(layer, device, counting(4, 4, channels)), image(want, channels))


@any_channels
def test_nan_survives_max_pool_and_relu(device, channels):
    for position in range(4):
        cells = np.array([4, 9, 2, 7.0])
        cells[position] = np.nan
        x = image(cells.reshape(2, 2), channels)
        assert np.isnan(run(nn.MaxPool2d(2), device, x)).all()
        assert_close(run(nn.ReLU(), device, x), x)


@any_channels
def test_max_pool_of_minus_infinity_and_of_negatives(device, channels, monkeypatch):
    guard_every_buffer(monkeypatch, at_end=False)  # a winner of -1 would write before the start
    x = image(np.full((2, 2), -np.inf), channels)
    assert_close(run(nn.MaxPool2d(2), device, x), image([[-np.inf]], channels))
    assert_close(gradient(nn.MaxPool2d(2), device, x), image([[1, 0], [0, 0]], channels))
    assert_close(gradient(nn.MaxPool2d(3, 2, 1), device, x), image([[1, 0], [0, 0]], channels))
    padded = run(nn.MaxPool2d(3, 1, 1), device, -counting(2, 2, channels))
    assert_close(padded, image([[-1, -1], [-1, -1]], channels))


@any_channels
def test_the_first_maximum_gets_the_gradient_and_overlaps_add_up(device, channels):
    tied = gradient(nn.MaxPool2d(2), device, image([[2, 6], [6, 6]], channels))
    assert_close(tied, image([[0, 1], [0, 0]], channels))
    shared = gradient(nn.MaxPool2d(2, 1), device, image([[1, 8, 1], [1, 1, 1]], channels))
    assert_close(shared, image([[0, 2, 0], [0, 0, 0]], channels))


@any_channels
def test_same_padding_puts_the_odd_cell_at_the_end(device, channels):
    def same(stride):
        return lambda x, w: F.conv2d(x, w, stride=stride, padding="same")

    for stride, weights, want in (1, [1, 10], [21, 32, 43, 4]), (2, [1, 10, 100], [321, 43]):
        got = run(same(stride), device, counting(1, 4, channels), image([weights], channels))
        assert_close(got / channels, image([want]))


@any_channels
def test_numpy_views_mean_what_they_show(device, channels):
    a = counting(2, 3, channels)
    weights = image([[10, 0, 1]], channels)[..., ::-2]
    for view, want in [
        (a[..., ::-1], [[23, 12], [56, 45]]),
        (a.transpose(0, 1, 3, 2), [[41], [52], [63]]),
        (np.asfortranarray(a), [[21, 32], [54, 65]]),
        (a[..., ::2], [[31], [64]]),
    ]:
        assert_close(run(F.conv2d, device, view, weights) / channels, image(want))
    assert_close(a, counting(2, 3, channels))


@pytest.mark.parametrize(
    ("scores", "label", "loss", "slope"),
    [
        ([3e7, 3e7, 3e7], 0, 1.098612, [-2 / 3, 1 / 3, 1 / 3]),
        ([500, 0, -500], 2, 1000, [1, 0, -1]),
        ([0, 0, -np.inf], 0, 0.693147, [-0.5, 0.5, 0]),
    ],
)
def test_cross_entropy_at_extremes(device, scores, label, loss, slope):
    assert_close(run(F.cross_entropy, device, [scores], [label]), loss)
    assert_close(tatamu.grad(F.cross_entropy, device=device)([scores], [label]), [slope])


def test_exp_and_log_over_the_whole_range(device):
    x = np.float32([*np.linspace(-87, 88.7, 999), -np.inf, np.inf, np.nan, 0])
    np.testing.assert_allclose(run(lambda x: x.exp(), device, x), np.exp(x.astype(float)), 3e-7)
    x = np.float32(
        [*np.geomspace(2e-38, 3e38, 999), *np.linspace(0.5, 2, 99), 0, -1, np.inf, np.nan]
    )
    with np.errstate(all="ignore"):
        want = np.log(x.astype(float))
    np.testing.assert_allclose(run(lambda x: x.log(), device, x), want, 4e-7)


def test_float32_is_not_quietly_rounded_to_16_bits(device):
    x, weights = np.full((1, 64, 1, 1), 1.0009765625), np.ones((1, 64, 1, 1))
    assert run(F.conv2d, device, x, weights).item() == 64.0625


def test_a_long_sum_stays_accurate(device):
    assert_close(run(lambda x: x.mean(), device, np.full((1, 5_000_000), 0.1)), 0.1)


def test_im2col_times_the_filter_is_the_convolution(device):
    rows = run(lambda x: F.im2col(x, 3, 1, 1), device, image(STRIPES))
    assert rows.shape == (16, 9)
    assert_close(rows @ np.ravel(FILTER), np.ravel(FILTERED))
    overlaps = run(lambda rows: F.col2im(rows, (1, 1, 2, 3), 2), device, np.ones((2, 4)))
    assert_close(overlaps, image([[1, 2, 1], [1, 2, 1]]))


@any_channels
def test_l2_pool(device, channels):
    want = np.sqrt([[84, 56], [24, 100]])
    assert_close(run(nn.LPPool2d(2, 2), device, image(X, channels)), image(want, channels))
    x = image([[0, 0, 3, 0], [0, 0, 0, -4]], channels)
    np.testing.assert_array_equal(run(nn.LPPool2d(2, 2), device, x), image([[0, 5]], channels))
    slopes = image([[0, 0, 0.6, 0], [0, 0, 0, -0.8]], channels)
    assert_close(gradient(nn.LPPool2d(2, 2), device, x), slopes)
    for p, norm in (1, 7), (3, 91 ** (1 / 3)), (np.inf, 4):
        assert_close(run(nn.LPPool2d(p, 2), device, x), image([[0, norm]], channels))
        assert np.isfinite(gradient(nn.LPPool2d(p, 2), device, x)).all()


@any_channels
def test_weighted_average_pool(device, channels):
    for cell, weight in (4, 0.204180), (0, 0.075114):
        x = image(np.eye(9)[cell].reshape(3, 3), channels)
        assert_close(run(nn.WeightedAvgPool2d(3), device, x), image([[weight]], channels))


@any_channels
def test_adaptive_bins_may_overlap_and_outnumber_the_pixels(device, channels):
    for width, want in (7, [1.5, 3, 5, 6.5]), (8, [2, 4.5, 7]), (2, [1, 1.5, 2]):
        pooled = run(nn.AdaptiveAvgPool2d((1, len(want))), device, counting(1, width, channels))
        assert_close(pooled, image([want], channels))


def test_local_response_norm_divides_by_the_full_size(device):
    x = np.reshape([1.0, 2, 3], (1, 3, 1, 1))
    for size, want in (3, [1 / 6, 2 / 15, 3 / 14]), (2, [1 / 2, 1 / 3, 3 / 14]):
        assert_close(run(nn.LocalResponseNorm(size, size, 1, 1), device, x).ravel(), want)


@any_channels
def test_batch_norm_on_its_own_statistics(device, channels):
    def normalised(x):
        return F.batch_norm(x, None, None, training=True)

    x, want = (
        counting(2, 2, channels),
        image([[-1.341635, -0.447212], [0.447212, 1.341635]], channels),
    )
    assert_close(run(normalised, device, x), want)
    assert_close(run(normalised, device, x + 30_000), want, 0.005)
    assert np.isfinite(gradient(lambda x: normalised(x) ** 3, device, x + 30_000)).all()
    with pytest.raises(tatamu.ShapeError, match="one value for each channel"):
        run(normalised, device, np.ones((1, 4, 1, 1)))


def test_tanh_erf_and_powers_over_the_whole_range(device):
    x = np.float32(
        [*np.linspace(-12, 12, 999), *np.geomspace(1e-30, 1, 99), np.inf, -np.inf, np.nan]
    )
    np.testing.assert_allclose(run(F.tanh, device, x), np.tanh(x.astype(float)), 1e-6)
    np.testing.assert_allclose(run(lambda x: x.erf(), device, x), list(map(math.erf, x)), 1e-6)
    base, exponent = np.meshgrid([-2, -0.5, 0, 1, 3, np.nan], [-3, -0.5, 0, 1, 2, 2.5])
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(run(operator.pow, device, base, exponent), base**exponent, 1e-6)
