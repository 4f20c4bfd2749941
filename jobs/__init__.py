"""Runs: their records and folders, and carrying them out."""
