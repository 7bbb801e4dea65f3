"""The failures that a fit may recover from."""

import numpy as np


class Breakdown(ValueError):
    """The arithmetic of a fit failed on these rows, as when a component collapses. Another start or size may work."""


# What a search may pass over. Any other error is a fault of the code or the input, and must reach the user.
BREAKDOWNS = (Breakdown, np.linalg.LinAlgError)
