"""Inversion of large images, through products with the operator and the residual's covariance."""
