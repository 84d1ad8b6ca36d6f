import os
from pathlib import Path

import numpy as np
import pytest

# Tests leave the user's cache alone, and share one of their own so that a second run is quick.
os.environ.setdefault("TATAMU_CACHE", str(Path(__file__).parents[1] / ".test_cache"))


@pytest.fixture
def rng():
    return np.random.default_rng(0)
