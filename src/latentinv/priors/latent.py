"""The distribution of an encoder's codes: standard normal, or a learned Gaussian."""

import torch
from torch import Tensor, nn

# Adam moves every entry at about the same rate, which is too fast for so many.
DAMPING = 0.25


class StandardCodes(nn.Module):
    """Codes that are the standard latent."""

    def forward(self, codes: Tensor) -> Tensor:
        """The standard latents (batch, latent) of codes."""
        return codes

    def divergence(self, mean: Tensor, log_variance: Tensor) -> Tensor:
        """The KL divergence (batch,) from this distribution of Gaussians with independent codes."""
        return (mean.square() + log_variance.exp() - 1 - log_variance).sum(1) / 2

    def inverse(self) -> nn.Module:
        """The map from standard latents to codes, as it is now."""
        return nn.Identity()


class CorrelatedCodes(StandardCodes):
    """Codes c with (c - centre) T standard normal, for a learned triangular T.

    Latents that each describe one place are far from independent.
    """

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.centre = nn.Parameter(torch.zeros(dim))
        self.log_scale = nn.Parameter(torch.zeros(dim))
        self.ties = nn.Parameter(torch.zeros(dim, dim))

    def _matrix(self) -> Tensor:
        ties = DAMPING * self.ties.triu(1)
        return ties.diagonal_scatter(torch.ones_like(self.centre)) * self.log_scale.exp()

    def forward(self, codes: Tensor) -> Tensor:
        return (codes - self.centre) @ self._matrix()

    def divergence(self, mean: Tensor, log_variance: Tensor) -> Tensor:
        matrix = self._matrix()
        white = ((mean - self.centre) @ matrix).float()
        spread = log_variance.exp() * matrix.square().sum(1)
        return (white.square() + spread - 1 - log_variance - 2 * self.log_scale).sum(1) / 2

    @torch.no_grad()
    def refit(self, mean: Tensor, spread: Tensor) -> None:
        """Match the moments of the encoder's Gaussians (image, latent), as far as they suffice.

        Gradient steps are content to let a wide direction stand in for a wrong centre.
        """
        (count, dim), centre = mean.shape, mean.mean(0)
        offsets, root = (mean - centre).double(), torch.linalg.inv(self._matrix().double())
        covariance = offsets.T @ offsets / count + spread.square().mean(0).diag()
        covariance = covariance.lerp(root.T @ root, min((dim / count) ** 2 / 2, 1))
        matrix = torch.linalg.inv(torch.linalg.cholesky(covariance)).T
        self.centre.copy_(centre)
        self.log_scale.copy_(matrix.diagonal().log())
        self.ties.copy_(matrix / matrix.diagonal() / DAMPING)

    def inverse(self) -> nn.Module:
        layer = nn.Linear(len(self.centre), len(self.centre), device="meta")
        weight = torch.linalg.inv(self._matrix().double()).T.float().contiguous()
        layer.load_state_dict({"weight": weight, "bias": self.centre.clone()}, assign=True)
        return layer.requires_grad_(False)
