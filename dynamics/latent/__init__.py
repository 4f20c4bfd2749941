"""Models of camera frames: an encoder, and an ensemble over its latent state."""
