"""The algebra for large images, with products alone."""
