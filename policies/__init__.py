"""What acts and learns without a model."""
