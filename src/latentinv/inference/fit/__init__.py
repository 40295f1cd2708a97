"""Whether each measurement is like those that the prior, the operator and the noise produce.

Under a prior for one size this is a prior predictive check (Box, 1980): reference images are
measured with the user's operator and noise, and show how far each statistic varies when nothing is
wrong. Every prior's tests end in one `FitTests`.
"""
