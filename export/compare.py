"""Tells whether two runs of one network gave the same answer."""

from typing import Any, Optional, Sequence

import numpy as np

from fruitjet.core.card import OUTPUTS

# Absolute and relative. A trial picture scores near zero everywhere, where only the relative one has any force.
_TOLERANCES = {"boxes": (0.05, 1e-3), "scores": (1e-5, 5e-3)}


def outputs_differ(
    expected: Sequence[np.ndarray], actual: Sequence[np.ndarray], slack: float = 1, noise: Sequence[Any] = (0, 0)
) -> Optional[str]:
    """How two sets of dense boxes and scores differ, or None.

    `slack` multiplies the tolerances, which suit FP32, and each output's `noise` is added to them.
    """
    if not len(expected) == len(actual) == len(OUTPUTS):
        return f"{len(actual)} outputs came, against {len(expected)}; both must be boxes and scores"
    for name, wanted, got, allowed in zip(OUTPUTS, expected, actual, noise):
        if wanted.shape != got.shape:
            return f"{name} have shape {list(got.shape)}, not {list(wanted.shape)}"
        if not (np.isfinite(wanted).all() and np.isfinite(got).all()):
            return f"{name} hold NaN or infinity"
        absolute, relative = _TOLERANCES[name]
        excess = np.abs(got - wanted) - slack * (absolute + relative * np.abs(wanted)) - allowed
        if (excess > 0).any():
            worst = excess.argmax()
            return f"{name} differ: {got.flat[worst]:.6g} in place of {wanted.flat[worst]:.6g}"
    return None
