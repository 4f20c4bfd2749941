"""An ensemble of Gaussian networks (Chua et al. 2018, arXiv 1805.12114), with its members ranked best first."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Self

import torch
from einops import rearrange
from torch import Tensor, nn

from leadline.data.dataset import Dataset
from leadline.data.scaling import Affine
from leadline.data.schema import Array
from leadline.dynamics.figures import diagnose
from leadline.dynamics.fitting import Fitting
from leadline.dynamics.formulas import computable
from leadline.dynamics.gaussian.continuing import continued_config
from leadline.dynamics.gaussian.likelihood import EnsembleConfig, GaussianMember, OwnBodyConfig
from leadline.dynamics.gaussian.network import Body, GaussianNetwork, check_body
from leadline.dynamics.gaussian.training import EnsembleJob, default_steps
from leadline.dynamics.model import Binding, Convert, Model
from leadline.dynamics.trained import Check, Dynamics
from leadline.dynamics.uncertainty import Prediction
from leadline.dynamics.untried import Opinions, gaps_in
from leadline.engine import memory
from leadline.engine.runtime import Runtime
from leadline.parts import name_of

LEAST_STEPS, ENOUGH_STEPS = 300, 2_000


@dataclass(kw_only=True)
class Ensemble(Dynamics):
    name = "gaussian"
    Config = EnsembleConfig
    body: ClassVar[Body | None] = None
    """What each member is, if not an MLP."""

    width: int
    depth: int
    residual: bool = False
    gaps: Array | None = None
    """The standardised actions that were never logged."""

    @classmethod
    def of(cls, body: type[nn.Module]) -> type[Self]:
        """The kind of model whose members are modules of the user's own."""
        return type(name_of(body), (cls,), {"body": body, "Config": OwnBodyConfig})

    @classmethod
    def ignores(cls) -> tuple[str, ...]:
        return ("width", "depth", "residual") if cls.body else ()

    @classmethod
    def plan(cls, config: EnsembleConfig, data: Dataset) -> tuple[EnsembleConfig, int]:
        steps = config.steps or default_steps(len(data), config)
        return config.changed({"steps": steps}), steps * config.members

    @classmethod
    def check(cls, config: EnsembleConfig, data: Dataset, runtime: Runtime) -> None:
        if cls.body is not None:
            check_body(cls.body, data.schema)
        scale = Affine.identity(len(data.schema.observations) + 1)
        member = partial(GaussianMember, config, data.schema, scale, scale, len(data), cls.body)
        memory.check_training(member, config.members, runtime, logged_rows=len(data))

    @classmethod
    def fit(cls, job: Fitting) -> tuple[Self, dict[str, Any]]:
        config, data = job.config, job.data
        fitted = EnsembleJob(data, config, job.seed, job.runtime, cls.body).run(job)
        action_scale = fitted.inputs[len(data.schema.features) :]
        ensemble = cls(
            schema=data.schema,
            weights=fitted.weights,
            elites=config.elites,
            inputs=fitted.inputs,
            outputs=fitted.outputs,
            spread=fitted.spread,
            episodes_end=bool(data.terminals.any() or (job.earlier and job.earlier.episodes_end)),
            width=config.width,
            depth=config.depth,
            residual=config.residual,
            gaps=None if data.schema.discrete else gaps_in(action_scale.apply(data.actions)),
            checks=[_trained_in_full(fitted.summary["allowed_steps"], config.steps)],
            formulas=computable(data),
            worst_reward=float(data.rewards.min()),
        )
        return ensemble, fitted.summary | diagnose(ensemble, job, config.figures, fitted.summary["steps"])

    def continued(self, usual: EnsembleConfig, settings: Mapping[str, Any]) -> EnsembleConfig:
        return continued_config(self, usual, settings)

    def bind(self, binding: Binding) -> "EnsembleModel":
        return EnsembleModel(self, binding)


def _trained_in_full(allowed: int, planned: int) -> Check:
    """Members that have barely left their first weights agree with each other, and are all wrong."""
    passed = allowed >= LEAST_STEPS and allowed >= min(planned / 2, ENOUGH_STEPS)
    advice = "" if passed else " That is too few: give it more --minutes or --steps."
    return Check("it was trained for long enough", passed, f"It got {allowed:,} of {planned:,} updates.{advice}")


class EnsembleModel(Model):
    def __init__(self, ensemble: Ensemble, binding: Binding) -> None:
        super().__init__(ensemble, binding)
        members = ensemble.elites if binding.standardised else ensemble.weights["highest"].shape[1]
        with torch.random.fork_rng(devices=[]):
            self.network = GaussianNetwork(
                ensemble.schema, ensemble.width, ensemble.depth, members, ensemble.body, ensemble.residual
            )
        self.network.load_state_dict({name: weight[:, :members] for name, weight in ensemble.weights.items()})
        self.network.requires_grad_(False)
        spread = ensemble.spread * ensemble.outputs.gain
        self.opinions = None if ensemble.gaps is None else Opinions(ensemble.gaps, members, ensemble.elites, spread)
        self.to_outputs = Convert(binding.scaling.outcomes(self.current), ensemble.outputs)

    def predict(self, state: Tensor, actions: Tensor) -> Prediction:
        """The population shares one ensemble, or each of its members has its own."""
        inputs, ensembles = self.to_inputs(torch.cat([state, actions], -1)), len(self.network.highest)
        outputs = self.network(rearrange(inputs, "(own p) b f -> own 1 (p b) f", own=ensembles))
        mean, variance, ending = (
            rearrange(output, "own e (p b) ... -> (own p) e b ...", b=inputs.shape[1]) for output in outputs
        )
        if self.opinions is not None:
            mean = mean + self.opinions(inputs[..., self.features :])
        return Prediction(mean, variance.sqrt(), ending)
