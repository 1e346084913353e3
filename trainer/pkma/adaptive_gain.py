"""The plain forecast for levels outside the training range: the last reading plus a gain times the change in level.

A dam responds more strongly as it fills, so the gain is estimated from the last few metres of level change.
"""

import math

import msgspec

FORGETTING_DISTANCE = 6.0  # metres of level change over which old evidence decays
REGULARISATION = 0.5  # square metres: smaller level changes hardly update the gain


class AdaptiveGain(msgspec.Struct, array_like=True):
    """A recursive least-squares estimate of a point's response to the level.

    `evidence` is the decayed sum of squared level changes.
    """

    gain: float  # in the point's unit per metre
    evidence: float = 0.0

    def update_gain(self, rise: float, error: float, scale: float) -> None:
        """Update the gain from a level change `rise` and the forecast `error`. `scale` is the typical error.

        The error is clipped, since the reading may be a step or a spike.
        """
        self.evidence = self.evidence * math.exp(-abs(rise) / FORGETTING_DISTANCE) + rise * rise
        max_error = 3 * scale + abs(self.gain * rise) / 2
        self.gain += rise * max(-max_error, min(max_error, error)) / (self.evidence + REGULARISATION)
