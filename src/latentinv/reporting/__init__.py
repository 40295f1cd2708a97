"""Figures, the terminal summary and W&B."""
