"""The learned model, its uncertainty, and the pessimistic MDPs built from them."""
