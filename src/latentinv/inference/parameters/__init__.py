"""Estimating an operator's parameters, and carrying their uncertainty into the images."""
