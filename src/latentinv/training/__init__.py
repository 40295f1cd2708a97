"""Training a prior with Lightning."""
