"""Methods that improve a policy inside the learned model."""
