"""A model of a plant logged under feedback: long memory, replayed context, and exactly solved small effects."""
