"""LightGBM, and the constraints of the OpenMP runtime that it needs."""

import sys

import numpy as np

from lacunary.errors import InputError
from lacunary.runtime.process import hide_modules

try:
    with hide_modules("sklearn", "pandas"):
        import lightgbm
except OSError as error:
    raise InputError(
        f"LightGBM did not load ({str(error).splitlines()[0]}). It needs the system's OpenMP: "
        "`brew install libomp` on macOS, or `apt install libgomp1` on Debian and Ubuntu."
    ) from None

__all__ = ["get_thread_count", "lightgbm", "load_booster"]


def get_thread_count(requested_count: int) -> int:
    """Return the `num_threads` for a LightGBM call: `requested_count`, or 1 on macOS if PyTorch is loaded.

    There the two libraries load separate copies of libomp, and LightGBM's worker threads crash the process:
    https://github.com/lightgbm-org/LightGBM/issues/6595
    """
    return 1 if sys.platform == "darwin" and "torch" in sys.modules else requested_count


def load_booster(model_text: str) -> lightgbm.Booster:
    """Parse LightGBM's text format on one thread."""
    # The parser takes no parameters. It uses the process-wide num_threads of the previous call, which this sets.
    lightgbm.Dataset(np.zeros((1, 1)), params={"num_threads": 1, "verbose": -1}).construct()
    return lightgbm.Booster(model_str=model_text)
