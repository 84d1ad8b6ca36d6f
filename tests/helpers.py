"""What several test files share."""

import numpy as np
import pytest

from tatamu.backends.cpu.targets import usable_targets

TARGETS = [f"cpu:{target.name}" for target in usable_targets()]

every_device = pytest.mark.parametrize("device", ["reference", *TARGETS])


def assert_close(got, want, tolerance=1e-5):
    """Within `tolerance` of the largest expected value, with the same shape, NaNs and infinities."""
    want = np.asarray(want)
    assert np.shape(got) == want.shape
    scale = max(np.abs(want[np.isfinite(want)]).max(initial=0), 1e-3)
    np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * scale)


def counting(height, width, channels=1):
    """1, 2, 3, ... row by row, in each channel of one image."""
    image = np.arange(1, height * width + 1, dtype=np.float32).reshape(1, 1, height, width)
    return image.repeat(channels, 1)


def image(rows, channels=1):
    return np.array(rows, np.float32)[None, None].repeat(channels, 1)
