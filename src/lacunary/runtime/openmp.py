"""Sets OpenMP's wait policy to passive. Spinning threads make a loaded machine many times slower.

An OpenMP runtime reads the policy once, when it loads, so the package imports this module before any library.
"""

import os
import sys

_is_runtime_loaded = "OMP_WAIT_POLICY" not in os.environ and not {"lightgbm", "torch", "xgboost"}.isdisjoint(
    sys.modules
)

IS_WAIT_POLICY_PASSIVE = (
    os.environ.setdefault("OMP_WAIT_POLICY", "passive").lower() == "passive" and not _is_runtime_loaded
)
"""False if LightGBM's OpenMP runtime may have loaded earlier, with its default policy."""
