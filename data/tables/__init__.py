"""Logs kept as tables: CSV, TSV and Parquet."""
