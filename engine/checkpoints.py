"""A run's two latest checkpoints: the older stands in if the newer is damaged."""

from collections.abc import Callable, Mapping
from pathlib import Path

from torch import Tensor

from leadline.console import say
from leadline.engine.storage import DamagedFileError, load_tensors, save_tensors


def checkpoints(folder: Path) -> list[Path]:
    """Newest first."""
    return sorted(folder.glob("checkpoint-*.safetensors"), reverse=True)


def save_checkpoint(folder: Path, step: int, state: Mapping[str, Tensor]) -> None:
    path = folder / f"checkpoint-{step:010d}.safetensors"
    save_tensors(path, state, {})
    for old in [other for other in checkpoints(folder) if other < path][1:]:
        old.unlink()


def restore_checkpoint(
    folder: Path, state: Mapping[str, Tensor], more: Callable[[], Mapping[str, Tensor]] = dict, unit: str = "update"
) -> None:
    """Copy the newest sound checkpoint into `state`, and then into any `more` that can be built only after that.

    With no checkpoint at all, leave it as it is.
    """
    paths = checkpoints(folder)
    for path in paths:
        try:
            saved, _ = load_tensors(path)
        except DamagedFileError as error:
            if path == paths[-1]:
                raise DamagedFileError(f"{error} No earlier checkpoint is left; delete it to start over.") from error
            say(f"{error} Falling back to the checkpoint before it.")
            continue
        _copy(saved, state, path)
        _copy(saved, more(), path)
        say(f"Resuming from {unit} {path.stem.removeprefix('checkpoint-').lstrip('0')}.")
        return


def _copy(saved: Mapping[str, Tensor], state: Mapping[str, Tensor], path: Path) -> None:
    for name, tensor in state.items():
        if name not in saved or saved[name].shape != tensor.shape:
            raise DamagedFileError(f"{path} does not fit this run at {name}. Its config.json or a part has changed.")
        tensor.copy_(saved[name])
