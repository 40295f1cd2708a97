"""Whether each measurement is like those that the prior, the operator and the noise produce.

This is a prior predictive check (Box, 1980). Reference images are measured with the user's
operator and noise, and show how far each statistic strays when nothing is wrong.
"""
