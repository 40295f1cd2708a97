"""From the files that an instrument writes to an operator, its measurements and their noise."""
