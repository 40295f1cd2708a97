"""Choosing τ, the latent's noise level, from the prior and the operator but not the image."""

import math

from torch import Tensor

from latentinv.errors import InputError
from latentinv.linalg.krylov import Product, conjugate_gradients, relative
from latentinv.linalg.spectrum import Diagonal, Spectrum
from latentinv.priors.denoising.network import LEAST_NOISE, MOST_NOISE
from latentinv.problem.damping import AMPLE_TAU

# The most that τ² A'A may reach where it needs polynomials, whose degree is then about 400.
STIFFEST = 1e4
# A direction counts as unseen if its noise is over so many times the prior's τ.
UNSEEN = 4.0
# This level was best on validation photographs, for a well-trained network.
SHARP_TAU = 0.045


def noise_level(
    own: float, spectrum: Spectrum, times: Product, probe: Tensor, least: float = 0.0
) -> float:
    """τ for a prior whose `own` level suits missing pixels. `times` multiplies with A'A.

    Where the operator loses whole bands of frequency, as a wide blur or sparse angles do, the
    network never sees their texture. At a small τ it takes that for a smooth image, and the chains
    spread too little. So τ rises with the share of unseen directions, up to twice its own level
    or `AMPLE_TAU`. A mask loses no band, and there a larger τ would only blur.
    An operator may ask for `least`.

    τ also stays between the noise of the best and of the worst measured direction. Below the first
    it would gain nothing, and above the second it would only throw information away.
    """
    best, worst = (max(end, 1e-30) ** -0.5 for end in (spectrum.most, spectrum.least))
    highest = min(worst, math.inf if spectrum.exact else best * math.sqrt(STIFFEST))
    if (needed := max(min(own, worst), LEAST_NOISE)) > highest and not spectrum.exact:
        raise InputError(
            "the denoising prior cannot serve this operator at so little noise; state a level at "
            f"least {needed / highest:.2g} times as large, or use a periodic boundary for a blur"
        )
    masked = isinstance(spectrum, Diagonal) and spectrum.local
    tau = own if masked else _for_unseen(own, _unseen_share(UNSEEN * own, times, probe))
    return min(max(min(max(tau, best, least), highest), LEAST_NOISE), MOST_NOISE)


def _for_unseen(own: float, share: float) -> float:
    """τ where this `share` of the directions is unseen.

    A level above `SHARP_TAU` keeps a weak network stable in what is not measured. Where little is
    unseen it would only blur, so it counts in full only from a half on.
    """
    sharp = min(own, SHARP_TAU)
    stable = sharp * (own / sharp) ** min(2 * share, 1)
    return max(stable, min(stable * 2**share, AMPLE_TAU))


def _unseen_share(level: float, times: Product, probe: Tensor) -> float:
    """The mean eigenvalue of (I + `level`² A'A)⁻¹, from one random image (Hutchinson, 1989)."""
    found = conjugate_gradients(lambda x: x + level**2 * times(x), probe, 100, stop=relative(0.1))
    return float((probe * found.x).sum() / probe.square().sum())
