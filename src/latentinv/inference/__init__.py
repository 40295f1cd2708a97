"""From a measurement, an operator, noise and a prior to a posterior."""
