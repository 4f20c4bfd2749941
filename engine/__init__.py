"""The engine: everything about running an algorithm that is not the algorithm."""
