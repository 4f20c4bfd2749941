"""Follow the model's own gradient (Heess et al. 2015, arXiv 1510.09142): raise, through many imagined steps,

    sum over t of  r(s_t, a_t) - penalty(u_t) - weights . costs(s_t, a_t)

where the costs are those of any limits and of the actuators' travel. The actor starts as a tuned PID, which already
holds an unstable plant, or as a linear copy of the logs if it has too little history for one.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from leadline.data.schema import Schema
from leadline.dynamics.model import Step, ran_away
from leadline.dynamics.pessimism import Penalty
from leadline.dynamics.uncertainty import Prediction
from leadline.engine.actuators import Actuators
from leadline.engine.config import Size, Weight
from leadline.engine.learner import Loss, Update
from leadline.engine.noise import Noise
from leadline.engine.spaces import Space
from leadline.engine.transitions import NumberedTransitions, Transitions
from leadline.planners.constraints import Constraints
from leadline.planners.loops import law_of
from leadline.planners.pid import tune_loops
from leadline.planners.starts import Starts
from leadline.policies.base import PolicyConfig, PolicyLearner
from leadline.policies.clone import linear_law
from leadline.policies.feedback import FeedbackActor, fill_views, on_scale
from leadline.policies.method import Method, Setup

# A rollout goes on from one update to the next, and restarts from the logs with this chance.
RESTART = 0.25
# Asking for over half an action's range more than it can give costs this many typical rewards for each further half.
WINDUP = 0.02
PID_ROUNDS, ADAPTATION = 6, 0.1


@dataclass(frozen=True)
class GradientConfig(PolicyConfig):
    horizon: Size | None = None
    """Steps through which the gradient is taken. By default, a few times the history."""
    rate: Weight = 2e-2
    """The learning rate, which falls to zero over the run."""


class Gradient(PolicyLearner[GradientConfig]):
    Batch = NumberedTransitions
    policy: FeedbackActor
    states: Tensor
    going: Tensor

    def __init__(self, config: GradientConfig, space: Space) -> None:
        super().__init__(config, space)
        self.policy = FeedbackActor(space, config.hidden)

    def prepare(self, setup: Setup) -> None:
        data, schema, scaling, members = setup.data, setup.schema, setup.scaling, len(self.step)
        self.model, self.pessimism, self.actuators = setup.model, setup.pessimism, Actuators(schema, scaling)
        self.constraints = Constraints(data, schema, scaling, members)
        self.horizon = self.config.horizon or min(max(32, 16 + 2 * schema.history), int(data.lengths.max()))
        self.register_buffer("states", torch.zeros(members, self.config.batch_size, self.model.width))
        self.register_buffer("going", torch.zeros(members, self.config.batch_size))

        fill_views(self.policy, data, scaling)
        reach = scaling.actions.apply(data.actions).std(0).clip(min=0.1)
        self.policy.reach.copy_(torch.tensor(reach * learnable(schema)))
        rounds = min(PID_ROUNDS, self.config.steps)
        for member, law in enumerate(self.policy.law):
            if schema.history >= 2:
                law.copy_(on_scale(law_of(tune_loops(setup, member, rounds), schema), scaling))
            else:
                law.copy_(linear_law(data, scaling)[0])
        for weight in self.policy.parameters():
            weight.register_hook(_direction)

    def unroll(self, states: Tensor, noise: Noise) -> tuple[Step, Tensor, Tensor]:
        """Every step, side by side; how far each action fell short of what was asked; and the last states.

        What the next state does not need is left until the end, and done for all steps at once.
        """
        model, trace = self.model, []
        for _ in range(self.horizon):
            seen = model.observe(states)
            asked = self.policy.unbounded(seen)
            actions = self.actuators(asked.clamp(-1, 1), seen)
            prediction = model.predict(states, actions)
            outcome = model.sample(states, prediction, noise, None)
            trace.append((prediction, states, actions, outcome, asked))
            states = model.advance(states, actions, outcome).state
        predictions, *columns = zip(*trace, strict=True)
        before, actions, outcomes, asked = (torch.cat(column, 1) for column in columns)
        prediction = Prediction.joined(predictions)
        # Where members agree exactly, or a formula has no value, a step's gradient is NaN. It must not spoil the rest.
        for tensor in (before, actions, outcomes, prediction.mean):
            if tensor.requires_grad:
                tensor.register_hook(lambda gradient: gradient.nan_to_num(0, 0, 0))
        step, _ = model.transition(before, actions, prediction, outcomes)
        return self.pessimism(step), (asked - actions).abs(), states

    def update(self, batch: Transitions, noise: Noise) -> Update:
        assert isinstance(batch, NumberedTransitions)
        model, goes_on = self.model, noise.uniform(self.config.batch_size) < self.going * (1 - RESTART)
        states = torch.where(goes_on[..., None], self.states, model.start(batch.observations, batch.numbers, noise))
        step, refused, states = self.unroll(states, noise)
        lasting = ((1 - step.terminals) * (1 - step.cut)).unflatten(1, (self.horizon, -1)).cumprod(1)
        chance = torch.cat([torch.ones_like(lasting[:, :1]), lasting[:, :-1]], 1).flatten(1)
        self.states.copy_(states.detach().nan_to_num())
        self.going.copy_(lasting[:, -1].detach() * ~ran_away(model.observe(states), batch.observations))

        # A saturated action has no gradient, so without this an actor that strays far beyond a bound stays there.
        windup = WINDUP * self.constraints.typical * (refused - 1).clamp(min=0).sum(-1)
        gains = step.rewards - step.penalties - windup
        metrics = {"policy/reward": step.rewards, "policy/penalty": step.penalties}
        if len(self.constraints):
            used, costs = self.constraints(step)
            gains = gains - self.constraints.charge(costs)
            used = (chance[..., None] * used).sum(1) / chance.sum(1, keepdim=True)
            self.constraints.adapt(used, ADAPTATION)
            metrics["policy/use_of_budgets"] = used.amax(-1)
        rate = self.annealed(self.settings.rate, torch.ones_like(self.settings.rate))
        return Update({"return": Loss(self.policy, -chance * gains, rate)}, metrics=metrics)


def learnable(schema: Schema) -> list[bool]:
    """A gradient cannot count switches, so where their number is limited, an action with levels keeps its first law."""
    return [not (stepped and schema.max_travel) for stepped in schema.stepped]


def _direction(gradient: Tensor) -> Tensor:
    """Gradients through a long rollout vary in size by orders of magnitude, so only their direction is kept."""
    gradient = gradient.nan_to_num(0, 0, 0).double()
    return (gradient / (gradient.square().sum((1, 2, 3), keepdim=True).sqrt() + 1e-30)).float()


gradient = Method(
    name="gradient",
    learner=Gradient,
    config=GradientConfig(steps=400, batch_size=64, width=48, depth=2, rate=2e-2),
    source=Starts(),
    pessimism=Penalty(uncertainty="epistemic", penalty=1, allowance=1),
    compiles=False,
)
