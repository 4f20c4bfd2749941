"""`leadline inspect`."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from leadline.console import figure, show, show_json, show_table
from leadline.data.audit import Audit, audit
from leadline.data.dataset import Dataset
from leadline.data.load import load_dataset


def inspect(data: str | Path | Dataset, json: bool = False, **options: Any) -> Audit:
    """Say what a dataset holds, and what looks wrong with it.

    Args:
        data: A file, a folder, a D4RL name or a Minari id.
        json: Print JSON instead of a table.
        options: Fields of `Reading`.
    """
    found = audit(load_dataset(data, **options))
    if json:
        show_json(asdict(found))
        return found
    actions = f"{len(found.action_choices)} discrete" if found.action_choices else f"{found.action_dim} continuous"
    show(f"{found.rows:,} rows of {found.observation_dim} observations and {actions} actions")
    show(
        f"{found.episodes:,} episodes of {found.shortest_episode:,} to {found.longest_episode:,} rows; "
        f"{found.terminals:,} truly ended and the rest were cut short"
    )
    show(f"Return: mean {figure(found.mean_return)}, {figure(found.lowest_return)} to {figure(found.highest_return)}")
    show(f"{found.unknown_next:,} rows have no known next observation; {found.duplicate_rows:,} repeat an earlier row")
    if found.env:
        show(f"Environment: {found.env}")
    headings = ["min", "max", "mean", "std"]
    rows = [[c["name"], c["role"], *(figure(c[key]) for key in headings)] for c in found.columns]
    show_table(["column", "role", *headings], rows)
    if found.constant_columns:
        show(f"Constant: {', '.join(found.constant_columns)}")
    for warning in found.warnings:
        show(f"Warning: {warning}")
    return found
