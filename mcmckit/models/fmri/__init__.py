"""The general linear model with autoregressive errors, for one fMRI series or a whole brain."""
