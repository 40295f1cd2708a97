"""The algebra for small images, with matrices over the pixels."""
