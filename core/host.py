"""How much more memory this process may take."""

from collections.abc import Iterator
from pathlib import Path

import psutil

CGROUPS, MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
# By the controller's name, which is empty in version 2: the cap, the use, and the cache that the kernel can drop.
_CGROUP_NAMES = {
    "": ("memory.max", "memory.current", "inactive_file", "active_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file", "total_active_file"),
}


def free_memory() -> int:
    """In bytes: the least that the machine, a container's cap and `ulimit` leave."""
    return max(0, min([psutil.virtual_memory().available, *_left_by_cgroups(), *_left_by_ulimit()]))


def _left_by_cgroups() -> Iterator[int]:
    """A cap binds all groups below it. A container sees its own group as the root."""
    for line in MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else []:
        _, controller, group = line.split(":", 2)
        if controller not in _CGROUP_NAMES:
            continue
        cap_file, use_file, *caches = _CGROUP_NAMES[controller]
        own = Path(group.lstrip("/"))
        for folder in (CGROUPS / controller / each for each in (own, *own.parents)):
            try:
                cap, used = (int((folder / name).read_text()) for name in (cap_file, use_file))
                figures = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
            except (OSError, ValueError):  # No such group is visible, or its cap is "max".
                continue
            yield cap - used + sum(int(figures.get(name, 0)) for name in caches)


def _left_by_ulimit() -> Iterator[int]:
    if psutil.LINUX:
        process = psutil.Process()
        used = process.memory_info()
        for kind, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            if (cap := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                yield cap - taken
