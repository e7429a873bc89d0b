"""Random permutations that are the same in every release, so that a stored model and a seed keep their explanation."""

import numpy as np


class PermutationSampler:
    """Fisher-Yates shuffles on the raw words of MT19937. NumPy's own shuffles may change between versions."""

    def __init__(self, seed: int) -> None:
        self._state = np.random.RandomState(seed % 2**32)

    def sample(self, size: int) -> np.ndarray:
        """Return one random permutation of range(size), by a Fisher-Yates shuffle."""
        order = list(range(size))
        for index, word in enumerate(self._state.randint(2**32, size=size - 1, dtype=np.uint32).tolist()):
            other = index + word % (size - index)
            order[index], order[other] = order[other], order[index]
        return np.array(order)
