"""The two families of prior: one for images of one size, and one for any size."""

from typing import TypeAlias

from latentinv.priors.denoising.prior import DenoisingPrior
from latentinv.priors.prior import Prior

AnyPrior: TypeAlias = Prior | DenoisingPrior
