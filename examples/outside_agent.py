"""Train Stable-Baselines3's PPO in a pessimistic learned MDP, and measure it in the real environment.

pip install stable-baselines3 && leadline demo --out runs/demo
python examples/outside_agent.py runs/demo/dynamics runs/demo/random-play.hdf5 InvertedPendulum-v5
"""

import sys

from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

import leadline

run, data, real = sys.argv[1:]
learned = make_vec_env(lambda: leadline.learned_env(run, data, horizon=200, form="halt"), n_envs=4, seed=0)
agent = PPO("MlpPolicy", learned, n_steps=512, seed=0, device="cpu").learn(40_000)
print("Return in {}: {:.0f} ± {:.0f}".format(real, *evaluate_policy(agent, make_vec_env(real, seed=0))))
