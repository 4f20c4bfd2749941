"""A population that trains as several runs, each with a share of its members, and is then put together again."""

import shutil
from dataclasses import replace
from typing import Any

import torch

from leadline.engine.record import PolicyRecord
from leadline.engine.run_folder import RunFolder
from leadline.engine.storage import load_tensors, save_tensors
from leadline.jobs.loading import POLICY_FILE

SHARES = "shares"
_COMMON = ("support.", "actor.model.")


def shares(folder: RunFolder) -> list[tuple[RunFolder, PolicyRecord]]:
    """Each share's folder and record."""
    record = folder.record_as(PolicyRecord)
    members, size = record.members, record.share or len(record.members)
    common = replace(record, share=None, ensemble=None, within=2)
    return [
        (RunFolder(folder.path / SHARES / str(first)), replace(common, members=members[first : first + size]))
        for first in range(0, len(members), size)
    ]


def gather(folder: RunFolder) -> dict[str, Any]:
    """Write the policies and curves of the finished shares as an undivided run would, and return its summary."""
    parts = [part for part, _ in shares(folder)]
    files, summaries = (
        [load_tensors(part.path / POLICY_FILE) for part in parts],
        [part.read("summary.json") for part in parts],
    )
    tensors, about = files[0]
    joined = {
        name: torch.cat([own[name].expand(len(each["members"]), *tensor.shape[1:]) for own, each in files])
        for name, tensor in tensors.items()
        if not name.startswith(_COMMON)
    }
    members = [member for _, each in files for member in each["members"]]
    save_tensors(folder.path / POLICY_FILE, tensors | joined, about | {"members": members})
    for part in parts:
        shutil.copytree(part.path / "events", folder.path / "events", dirs_exist_ok=True)
    return summaries[0] | totals(summaries)


def totals(summaries: list[dict[str, Any]]) -> dict[str, Any]:
    """Of several runs, as if they had followed one another on one device."""
    updates = [sum(member["steps"] for member in each["members"]) for each in summaries]
    seconds = sum(count / each["updates_per_second"] for count, each in zip(updates, summaries, strict=True) if count)
    return {
        "steps": max(each["steps"] for each in summaries),
        "updates_per_second": sum(updates) / seconds if seconds else 0.0,
        "members": [member for each in summaries for member in each["members"]],
    }
