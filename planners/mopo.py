"""MOPO (Yu et al. 2020, arXiv 2005.13239): SAC on rollouts in a learned model, whose reward is

    r(s, a) - penalty * max(0, u(s, a) - allowance)

where u is the model's uncertainty. The paper has no allowance, but without one the penalty would cancel the reward for
staying alive. With it, the penalty holds the policy near the data well enough to look far ahead, with little cloning.
To avoid a failure, the critics must see it coming from far off: hence long rollouts and quick targets, which a ceiling
on values keeps from running away. Jolts teach the policy to recover. Some defaults follow the data: see
`for_data.py`, or for a plant under feedback `in_plant.py`.
"""

from leadline.dynamics.pessimism import Penalty
from leadline.planners.in_plant import sac_in_plant
from leadline.planners.rollouts import MBPO_PAPER, Rollouts
from leadline.policies.discrete_sac import DiscreteSAC
from leadline.policies.method import Method
from leadline.policies.sac import SAC, SACConfig

mopo = Method(
    name="mopo",
    learner=SAC,
    discrete_learner=DiscreteSAC,
    config=SACConfig(
        steps=12_000, batch_size=256, width=128, depth=2, standardise=True, discount=0.997,
        critics=2, layer_norm=True, critic_rate=1e-3, critic_anneal=1 / 3, target_rate=0.05, ceiling=True,
        actor_rate=1e-3, actor_anneal=1 / 3, cloning=0.03,
        temperature=0.003, temperature_rate=5e-4, entropy_backup=0, differences=False,
    ),
    source=Rollouts(horizon=50, real_share=0.5, rollout_every=200, rollout_rows=5_000, rounds_kept=20, jolt=3),
    pessimism=Penalty(uncertainty="epistemic", penalty=2, allowance=0.6, floor=True),
    in_plant=sac_in_plant,
    paper=MBPO_PAPER | {"uncertainty": "max-std", "penalty": 1, "allowance": 0, "floor": False, "discount": 0.99},
)  # fmt: skip
