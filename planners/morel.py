"""MOReL (Kidambi et al. 2020, arXiv 2005.05951): an unknown step leads to HALT, the worst place to be, for ever.

    s' = HALT  if  u(s, a) > threshold,        r(HALT) = the lowest logged reward - margin

where u is the largest distance between two members' predictions. A bare threshold gives a policy no warning, so here
a step below it halts too, with the chance hazard * (u / threshold)^2. The paper plans with a policy gradient, as `a2c`
does. Here the planner is MOPO's SAC, and the two methods differ only in their pessimism.
"""

from dataclasses import replace

from leadline.dynamics.pessimism import Halt
from leadline.planners.in_plant import halting_in_plant
from leadline.planners.mopo import mopo
from leadline.planners.rollouts import MBPO_PAPER

morel = replace(
    mopo,
    name="morel",
    pessimism=Halt(uncertainty="disagreement", quantile=0.99, threshold=5, hazard=1, margin=0.1),
    in_plant=halting_in_plant,
    paper=MBPO_PAPER | {"quantile": 1, "threshold": 1, "hazard": 0, "margin": 100, "discount": 0.99},
)
