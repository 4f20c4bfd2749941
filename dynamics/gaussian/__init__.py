"""The default model: an ensemble of networks that each give a Gaussian over what follows."""
