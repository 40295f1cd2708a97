"""Tensors as the rest of the package takes them: checked, batched and padded."""
