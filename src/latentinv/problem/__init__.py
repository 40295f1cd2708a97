"""The inverse problem without its prior: measurements, an operator and noise."""
