"""What a dataset holds, and what looks wrong with it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from leadline.data import episodes
from leadline.data.columns import extremes, row_hashes
from leadline.data.dataset import Dataset
from leadline.data.latents import without_cameras
from leadline.data.repairs.teleports import unexplained_jumps
from leadline.data.scaling import Affine
from leadline.data.schema import Array
from leadline.data.steps import cited


@dataclass(frozen=True)
class Audit:
    """Its fields are the keys of `leadline inspect --json`."""

    rows: int
    episodes: int
    terminals: int
    observation_dim: int
    cameras: dict[str, list[int]]
    """The shape of each one's frames."""
    action_dim: int
    """Action columns, so 1 if discrete."""
    action_choices: list[int]
    mean_return: float
    lowest_return: float
    highest_return: float
    shortest_episode: int
    longest_episode: int
    unknown_next: int
    """Rows whose next observation is not known, and which the dynamics therefore do not learn from."""
    columns: list[dict[str, Any]]
    constant_columns: list[str]
    duplicate_rows: int
    left_out: dict[str, int]
    jumps: list[int]
    """Rows, counted from 0, after which the state moves as if reset though the log marks no end."""
    env: str | None
    warnings: list[str]


def audit(data: Dataset) -> Audit:
    schema, ends, returns = data.schema, data.ends, data.returns
    observations, cameras = without_cameras(data.observations, schema), schema.cameras
    actions = data.actions.reshape(len(data), -1)
    lengths = np.diff(episodes.starts_of(ends), append=len(data))
    columns = [
        *(_describe(schema.vectors, observations, "observation") if schema.vectors else ()),
        *_describe(schema.actions, actions, "action"),
        *_describe(["reward"], data.rewards[:, None], "reward"),
    ]
    for column in columns[: len(schema.vectors)]:
        column["role"] = "context" if column["name"] in schema.context else "observation"
    constant = [column for column in columns if column["min"] == column["max"]]
    frames = [data.footage.reel.checksums_of(data.footage.now)] if data.footage else []
    repeats = _repeats(observations, actions, data.rewards[:, None], *frames)
    context = [schema.vectors.index(name) for name in schema.context]
    jumps = unexplained_jumps(observations, actions, ends, context).tolist() if schema.vectors else []

    warnings = list(data.notes)
    if data.left_out:
        reasons = "; ".join(f"{count:,} for {reason}" for reason, count in data.left_out.items())
        warnings.append(
            f"{sum(data.left_out.values()):,} rows were left out, and no step spans a missing one: {reasons}."
        )
    if stuck := [column["name"] for column in constant if column["role"] == "action"]:
        warnings.append(f"These actions never change, so nothing can be learned about them: {', '.join(stuck)}.")
    if np.ptp(data.rewards) == 0 and not data.terminals.any():
        warnings.append("The reward never changes and no episode ends, so every policy is as good as any other.")
    if jumps:
        warnings.append(
            f"The state jumps as if reset after {len(jumps):,} rows where no episode ends: "
            f"{cited(data.cite, jumps)}. If those are episode ends, mark them."
        )
    if len(repeats) > len(data) / 20:
        warnings.append(f"{len(repeats):,} rows repeat an earlier row exactly: {cited(data.cite, repeats.tolist())}.")
    if np.mean(lengths == 1) > 0.5 and data.terminals.sum() < len(lengths) / 2:
        warnings.append("Most rows lead to no other row, so a return here is one step's reward. Give whole episodes.")
    if fragments := int(np.sum(data.timeouts[ends] & (lengths < lengths.max() / 2))):
        warnings.append(f"{fragments:,} of {len(lengths):,} episodes were cut short early; their returns are partial.")

    return Audit(
        rows=len(data),
        episodes=len(returns),
        terminals=int(data.terminals.sum()),
        observation_dim=len(schema.vectors) if cameras else data.observations.shape[1],
        cameras=dict(zip(cameras.names, map(list, cameras.shapes), strict=True)) if cameras else {},
        action_dim=actions.shape[1],
        action_choices=list(schema.choices),
        mean_return=float(returns.mean()),
        lowest_return=float(returns.min()),
        highest_return=float(returns.max()),
        shortest_episode=int(lengths.min()),
        longest_episode=int(lengths.max()),
        unknown_next=int(np.count_nonzero(~data.next_known)),
        columns=columns,
        constant_columns=[column["name"] for column in constant],
        duplicate_rows=len(repeats),
        left_out=data.left_out,
        jumps=sorted({*jumps, *data.teleports.tolist()}),
        env=data.env,
        warnings=warnings,
    )


def _describe(names: Sequence[str], values: Array, role: str) -> list[dict[str, Any]]:
    spread = Affine.standardising(len(values), values.__getitem__)
    figures = np.stack([*extremes(values), spread.shift, spread.scale], 1).tolist()
    return [
        {"name": name, "role": role, "min": low, "max": high, "mean": mean, "std": std}
        for name, (low, high, mean, std) in zip(names, figures, strict=True)
    ]


def _repeats(*matrices: Array) -> Array:
    """The rows whose bits equal an earlier row's, by a 64-bit hash."""
    hashes = row_hashes(*matrices)
    if np.diff(np.sort(hashes)).all():
        return np.zeros(0, int)
    order = np.argsort(hashes, kind="stable")
    return np.sort(order[1:][np.diff(hashes[order]) == 0])
