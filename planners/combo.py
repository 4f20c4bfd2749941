"""COMBO (Yu et al. 2021, arXiv 2102.08363): no penalty, but CQL on logged and imagined states.

    critic loss = Bellman error + conservatism * (E_all rows [soft max_a Q(s, a)] - E_logged rows [Q(s, a)])

CQL's loss already pushes Q down in every state of a batch and up at its logged rows alone, so the learner is CQL's.
"""

from leadline.dynamics.pessimism import Pessimism
from leadline.planners.rollouts import MBPO_PAPER, Rollouts
from leadline.policies.cql import CQL, CQLConfig
from leadline.policies.method import Method

combo = Method(
    name="combo",
    learner=CQL,
    config=CQLConfig(
        conservatism=0.02, samples=1, width=128, critic_rate=1e-3, target_rate=0.05, actor_rate=1e-3, cloning=0.25
    ),
    source=Rollouts(horizon=50, real_share=0.5),
    pessimism=Pessimism(),
    paper={**MBPO_PAPER, **CQLConfig.PAPER, "real_share": 0.5},
)
