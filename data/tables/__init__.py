"""Logs kept as tables. A source gives `Cells`, which are parsed into a `Log`, which is put in order or resampled."""
