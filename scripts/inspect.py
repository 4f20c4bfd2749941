"""`leadline inspect`."""

from dataclasses import asdict
from typing import Any

from leadline.console import figure, show, show_json, show_table
from leadline.data.audit import Audit, audit
from leadline.data.load import Source, load_dataset


def inspect(data: Source, json: bool = False, **options: Any) -> Audit:
    """Say what a dataset holds, and what looks wrong with it.

    Args:
        data: Files, a folder, a glob, a D4RL name or a Minari id.
        json: Print JSON instead of a table.
        options: Fields of `Reading`.
    """
    dataset = load_dataset(data, **options)
    found = audit(dataset)
    if dataset.from_table or dataset.schema.context:
        from leadline.dynamics.plant import excitation, roles

        found.warnings.extend(excitation.warnings_for(dataset) if roles.is_plant(dataset) else [])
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
    for name, shape in found.cameras.items():
        show(f"Camera {name}: frames of {' by '.join(map(str, shape))}")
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
