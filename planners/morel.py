"""MOReL (Kidambi et al. 2020, arXiv 2005.05951): an unknown step leads to HALT, the worst place to be, for ever.

    s' = HALT  if  u(s, a) > threshold,        r(HALT) = the lowest logged reward - margin

where u is the largest distance between two members' predictions. The paper plans with a policy gradient, as `a2c`
does. Here the planner is SAC, as in MOPO.
"""

from leadline.dynamics.pessimism import Halt
from leadline.planners.in_plant import halting_in_plant
from leadline.planners.rollouts import MBPO_PAPER, Rollouts
from leadline.policies.discrete_sac import DiscreteSAC
from leadline.policies.method import Method
from leadline.policies.sac import SAC, SACConfig

morel = Method(
    name="morel",
    learner=SAC,
    discrete_learner=DiscreteSAC,
    config=SACConfig(width=128, critic_rate=1e-3, target_rate=0.05, actor_rate=1e-3, cloning=0.25),
    source=Rollouts(horizon=50, real_share=0.5),
    pessimism=Halt(uncertainty="disagreement", quantile=0.99, threshold=1.5, margin=0.1),
    in_plant=halting_in_plant,
    paper=MBPO_PAPER | {"quantile": 1, "threshold": 1, "margin": 100},
)
