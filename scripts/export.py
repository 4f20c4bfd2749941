"""`leadline export`."""

import json
import logging
import warnings
from dataclasses import asdict
from pathlib import Path

import torch

from leadline.console import show
from leadline.errors import InputError
from leadline.extras import needs_extra
from leadline.files import whole_file
from leadline.jobs.loading import RunPath, load_policy
from leadline.parts import Using
from leadline.policies.portable import Portable, PortableController
from leadline.policies.portable_cameras import PortableCameras


def export(run: RunPath, out: str | Path, member: int | None = None, using: Using = ()) -> Path:
    """Save a policy, with its scaling, action bounds and column names, in a file that needs no Leadline.

    Args:
        run: The run's folder.
        out: A new file: .onnx, or .pt2 for `torch.export.load`.
        member: Which member. By default the pick of `auto`, or the first that did not diverge.
        using: Parts of your own that the run was trained with.
    """
    path = Path(out)
    if path.suffix.lower() not in (".onnx", ".pt2"):
        raise InputError(f"--out must end in .onnx or .pt2, not {path.suffix!r}.")
    if path.exists():
        raise InputError(f"{path} already exists, and an export is never overwritten. Choose another --out.")
    policy = load_policy(run, member, using)
    if policy.actor.plans:
        raise InputError(
            "A decision-time planner cannot be exported: each action is a search in the model. Use `load_policy`, or "
            "train mopo in the same ensemble and export that."
        )
    features = policy.schema.features
    description = json.dumps({"features": features, **asdict(policy.schema)})

    plain = (PortableController if policy.schema.history else Portable)(policy)
    portable = (plain if policy.encoder is None else PortableCameras(plain, policy.encoder)).eval()
    batch = torch.export.Dim("batch")
    examples = portable.examples()
    program = torch.export.export(portable, examples, dynamic_shapes=[tuple({0: batch} for _ in examples)])
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # These hold paths on this machine.
    path.parent.mkdir(parents=True, exist_ok=True)
    with whole_file(path) as partial:
        if path.suffix.lower() == ".onnx":
            partial.write_bytes(_as_onnx(program, portable, description))
        else:
            with partial.open("wb") as file:
                torch.export.save(program, file, extra_files={"leadline.json": description})
    show(f"Wrote {path}: from {', '.join(portable.inputs)} to {', '.join(portable.outputs)}.")
    for what, dtype in (("takes its observations", portable.takes), ("gives its actions", portable.gives)):
        if dtype == torch.float64:
            show(f"It {what} as float64, because float32 cannot tell them apart.")
    return path


def _as_onnx(program: torch.export.ExportedProgram, portable: Portable | PortableCameras, description: str) -> bytes:
    with needs_extra("onnx", "Exporting to ONNX"):
        import onnxscript  # noqa: F401

    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # It warns of each torchvision operator that it lacks.
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        converted = torch.onnx.export(
            program, input_names=portable.inputs, output_names=portable.outputs, verbose=False
        )
    assert converted is not None
    converted.model.metadata_props["leadline"] = description
    return bytes(converted.model_proto.SerializeToString())
