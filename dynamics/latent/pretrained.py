"""A frozen vision model from Hugging Face. Only safetensors are read, and no code that a model names is run."""

import inspect
import json
from functools import cache
from typing import Any, Self

import torch
from torch import Tensor, nn

from leadline.data.frames import FRAME
from leadline.errors import InputError
from leadline.extras import needs_extra

MOST_FEATURES = 50_000


class Pretrained(nn.Module):
    """Gives the model's last layer, place by place: pooling it would lose where things are."""

    mean: Tensor
    std: Tensor

    def __init__(self, model: Any, mean: list[float], std: list[float]) -> None:
        super().__init__()
        self.model = model.float().eval().requires_grad_(False)
        self.description = {"config": json.loads(model.config.to_json_string(False)), "mean": mean, "std": std}
        self.description["config"].pop("_name_or_path", None)
        for name, values in (("mean", mean), ("std", std)):
            self.register_buffer(name, 255 * torch.tensor(values).view(-1, 1, 1), persistent=False)
        stretches = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
        self.options = {"interpolate_pos_encoding": True} if stretches else {}
        self.width = self(torch.zeros(1, 1, *FRAME)).shape[1]

    def forward(self, frames: Tensor) -> Tensor:
        planes = (frames.flatten(0, 1).permute(0, 3, 1, 2).float() - self.mean) / self.std
        features: Tensor = self.model(pixel_values=planes, **self.options).last_hidden_state
        return features.reshape(frames.shape[0], -1)

    @classmethod
    @cache
    def named(cls, name: str) -> Self:
        """From its id on the hub, or its folder."""
        with needs_extra("pretrained", "A pretrained encoder"):
            from transformers import AutoModel
            from transformers.image_processing_base import ImageProcessingMixin

        try:
            settings, _ = ImageProcessingMixin.get_image_processor_dict(name)
            model = AutoModel.from_pretrained(name, use_safetensors=True, trust_remote_code=False)
            found = cls(model, settings.get("image_mean", [0.0]), settings.get("image_std", [1.0]))
        except Exception as error:  # The hub, and each architecture, raise errors of their own.
            reason = " ".join(str(error).splitlines()[:2])
            raise InputError(
                f"--encoder {name} cannot be used ({reason}). It must be a vision model of the transformers library, "
                "with safetensors weights, such as facebook/dinov2-small."
            ) from error
        if found.width > MOST_FEATURES:
            raise InputError(f"{name} gives {found.width:,} features, over the limit of {MOST_FEATURES:,}.")
        return found

    @classmethod
    def rebuilt(cls, description: dict[str, Any]) -> Self:
        """Ready for its stored weights."""
        with needs_extra("pretrained", "A run with a pretrained encoder"):
            from transformers import AutoConfig, AutoModel

        # A stored name for the attention's implementation could be that of code on the hub.
        settings = {key: value for key, value in description["config"].items() if "implementation" not in key}
        model = AutoModel.from_config(AutoConfig.for_model(**settings), trust_remote_code=False)
        return cls(model, description["mean"], description["std"])
