"""Datasets: reading, checking and scaling logged transitions."""
