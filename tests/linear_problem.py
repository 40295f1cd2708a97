"""A linear decoder, a full residual and correlated noise, with the answer in closed form."""

import numpy as np
import torch
from scipy.stats import multivariate_normal
from torch import nn

import latentinv as li


def random_covariance(rng, size, scale):
    root = rng.normal(size=(size, size)) / np.sqrt(size)
    return scale**2 * (root @ root.T + 0.2 * np.eye(size))


class LinearProblem:
    shape = (1, 3, 4)

    def __init__(self, measurements=7, latent=3, residual=True, latent_std=1.5, noise=0.3, count=2):
        rng, pixels = np.random.default_rng(1), 12
        weight, bias = rng.normal(size=(pixels, latent)) / 3, rng.normal(size=pixels)
        matrix = rng.normal(size=(measurements, pixels)) / 2
        spread = random_covariance(rng, pixels, 0.3) * residual
        gamma = random_covariance(rng, measurements, noise)
        decoder = nn.Linear(latent, pixels)
        decoder.load_state_dict({"weight": torch.tensor(weight), "bias": torch.tensor(bias)})
        self.prior = li.Prior(decoder, latent, self.shape, spread if residual else None, latent_std)
        self.operator = li.operators.Matrix(matrix, self.shape)
        self.noise = li.GaussianNoise(covariance=gamma)

        x_prior = latent_std**2 * weight @ weight.T + spread
        y_prior = matrix @ x_prior @ matrix.T + gamma
        self.y = rng.multivariate_normal(matrix @ bias, y_prior, count)
        self.log_evidence = multivariate_normal(matrix @ bias, y_prior).logpdf(self.y)
        gain = np.linalg.solve(y_prior, matrix @ x_prior)
        self.mean = bias + (self.y - matrix @ bias) @ gain
        self.covariance = x_prior - x_prior @ matrix.T @ gain
        self.std = np.sqrt(np.diag(self.covariance))
        cross = latent_std**2 * matrix @ weight
        self.z_mean = (self.y - matrix @ bias) @ np.linalg.solve(y_prior, cross)
        self.z_covariance = latent_std**2 * np.eye(latent) - cross.T @ np.linalg.solve(
            y_prior, cross
        )

    def invert(self, **options):
        return li.invert(self.y, self.operator, self.noise, self.prior, **options)
