covariance: local
