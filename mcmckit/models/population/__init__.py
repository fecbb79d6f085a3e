"""Many neurons on few trials: low-rank factors, time warps and noise covariance."""
