"""Faults that ordinary logs have, found from the values alone, whatever the format."""
