covariance: null
