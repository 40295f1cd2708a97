"""Fitting Gaussians to where the chains are and to the forces on them.

The chains' spread shows ridges, and their forces show walls, that the curvature at a few points
misses. The geometric mean of the two accounts is exact for a Gaussian, from few points and
wherever they lie. It minimises the Fisher divergence, as in batch and match (arXiv 2402.14758).
"""

import torch
from torch import Tensor

from latentinv.samplers.cooling import MovingChains, baoab
from latentinv.samplers.descent import root
from latentinv.samplers.mixture import Mixture
from latentinv.samplers.target import Target

# With 16 chains, so many points each give more gradients than there are latents in a default prior.
VISITS = 48


def matched(modes: Mixture, z: Tensor, force: Tensor, trust: float) -> Mixture:
    """Fit each mode to its share of `z`, where the log posterior has the gradient `force`.

    Both are (observation, point, latent). The present Gaussian counts as `trust` points.
    """
    dim = modes.mean.shape[-1]
    z, force = z[..., :dim], force[..., :dim].nan_to_num(0, 0, 0)
    white, pull = modes.whitened(z).double(), (force[:, None] @ modes.scale).double()
    # Points far from every mode belong to one that was found negligible.
    near = white.square().sum(-1) < 10 * dim + 100
    share = (
        modes.log_joint_of(white).softmax(1).nan_to_num(0)
        * _limiting_factor(pull)[..., 0].square()
        * near
    )
    count = share.sum(-1)[..., None, None]
    means = [share[:, :, None] @ part / (count + 1) for part in (white, pull)]
    eye = torch.eye(dim).to(white)
    spread, stiffness = (
        (((part - mean) * share[..., None]).mT @ (part - mean) + trust * eye) / (count + trust)
        for part, mean in zip((white, pull), means, strict=True)
    )
    covariance, scale = _geometric_mean(spread, stiffness), modes.scale.double()
    shift = (means[0] + means[1] @ covariance) @ scale.mT
    # Light modes are proposed more often than they are due, so that their weight shows soon.
    weight = modes.weighted((count[..., 0, 0] + 1).sqrt())
    return Mixture(weight, modes.mean + shift[:, :, 0].float(), root(scale @ covariance @ scale.mT))


def corrected(
    target: Target, chains: MovingChains, scale: Tensor, generator: torch.Generator
) -> tuple[MovingChains, Tensor]:
    """Correct the root `scale` of a wide target in the few directions where it is far off."""
    dim, power = scale.shape[-1], scale.new_ones(1, 1)
    for _ in range(2):
        positions, forces = [], []
        for index in range(VISITS):
            chains = baoab(target, chains, scale, power, 1, generator)
            forces.append((chains.gradient - chains.z)[..., :dim] @ scale)
            positions += [chains.z[..., :dim]] if index % 6 == 5 else []
        z, force = torch.cat(positions, 1), torch.cat(forces, 1)
        spread = _spiked_covariance(torch.linalg.solve(scale, (z - z.mean(1, keepdim=True)).mT).mT)
        covariance = _geometric_mean(spread, _spiked_covariance(force * _limiting_factor(force)))
        scale = root(scale.double() @ covariance @ scale.double().mT)
    return chains, scale


def _limiting_factor(force: Tensor) -> Tensor:
    """The factor that limits each whitened force, since an unadjusted step can land in a wall."""
    return (3 * force.shape[-1] ** 0.5 / force.norm(dim=-1, keepdim=True)).clamp_max(1)


def _spiked_covariance(white: Tensor) -> Tensor:
    """The covariance of `white` (observation, point, latent), with the eigenvalues that chance
    explains set to one. The limit is the edge of the Marchenko-Pastur law, with a margin."""
    _, count, dim = white.shape
    values, axes = torch.linalg.eigh((white.mT @ white).double() / count)
    excess = values - (1 + (1.5 * dim / count) ** 0.5) ** 2
    return axes * (1 + excess.clamp_min(0))[:, None] @ axes.mT


def _geometric_mean(spread: Tensor, stiffness: Tensor) -> Tensor:
    """The geometric mean of `spread` and the inverse of `stiffness`."""
    half = root(spread).double()
    values, axes = torch.linalg.eigh(half.mT @ stiffness @ half)
    axes = half @ axes
    return axes * values.clamp_min(1e-12 * values[..., -1:]).rsqrt()[..., None, :] @ axes.mT
