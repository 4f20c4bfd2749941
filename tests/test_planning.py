"""Decision-time planners, and the learned MDP as an environment."""

import warnings

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import leadline
from tests.helpers import ORACLE, TINY, slider_data, usable

SMALL = ORACLE | TINY | {"horizon": 4, "candidates": 32, "steps": 1, "spread": 2, "discount": 0.5, "penalty": 0.05}


def ending_place(policy):
    env, controller = gymnasium.make("Slider-v0"), policy.controller()
    observation, _ = env.reset(seed=0)
    for _ in range(10):
        observation, *_ = env.step(controller.act(observation))
    return observation[0]


@pytest.mark.parametrize("form", ["penalty", "halt"])
@pytest.mark.parametrize("method", ["mppi", "cem"])
def test_the_search_alone_reaches_the_goal_or_a_new_one(method, form, slider_models, tmp_path):
    """After one update, the cloned policy and the value know nothing."""
    options = usable(method, False, SMALL, form=form) | ORACLE
    run = leadline.train(method, slider_data(), tmp_path, slider_models[False], **options)
    policy = leadline.load_policy(run)
    assert ending_place(policy) == pytest.approx(0, abs=0.15)
    assert ending_place(policy.with_reward("-abs(observation_0 - 0.6)")) == pytest.approx(0.6, abs=0.15)
    assert ending_place(policy.with_reward(lambda o, a, n, r: -abs(n[:, 0] + 0.6))) == pytest.approx(-0.6, abs=0.15)
    assert ending_place(policy) == pytest.approx(0, abs=0.15)
    with pytest.raises(leadline.InputError, match="cannot be exported"):
        leadline.export(run, tmp_path / "policy.onnx")


def test_a_compiled_planner_and_a_swept_member_act_as_an_eager_one_alone(slider_models, tmp_path):
    common, rows = (slider_data(), slider_models[False]), [[0.4, 0.16], [-0.1, 0.01]]
    alone = leadline.train("mppi", common[0], tmp_path / "a", common[1], **SMALL | {"sharpness": 1})
    swept = leadline.train("mppi", common[0], tmp_path / "b", common[1], sweep={"sharpness": [9, 1]}, **SMALL)
    expected = leadline.load_policy(alone).act(rows)
    assert leadline.load_policy(swept, 1).on("cpu").act(rows) == pytest.approx(expected, abs=0.02)
    assert leadline.load_policy(swept, 0).act(rows) != pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("discrete", [False, True])
def test_the_learned_environment_passes_gymnasiums_checker(discrete, slider_models):
    with warnings.catch_warnings(action="ignore"):  # It advises on unbounded observations and on lopsided actions.
        check_env(leadline.learned_env(slider_models[discrete], slider_data(discrete=discrete)), skip_render_check=True)


def test_the_vector_environment_follows_the_task_and_resets_on_the_next_step(slider_models):
    env = leadline.learned_env(slider_models[False], slider_data(), num_envs=50, horizon=2, penalty=2)
    starts, _ = env.reset(seed=0)
    assert (np.abs(starts[:, 0]) >= 0.5).all()
    after, rewards, terminated, truncated, info = env.step(np.full((50, 1), 7.0))
    assert np.abs(after[:, 0] - starts[:, 0] - 0.2).mean() < 0.03
    assert np.abs(info["model_reward"] + np.abs(after[:, 0])).mean() < 0.1
    charge = 2 * np.abs(slider_data().rewards).mean() * (info["uncertainty"] - 0.6).clip(min=0)
    assert info["model_reward"] - rewards == pytest.approx(charge, rel=1e-3, abs=1e-6)
    assert not (terminated | truncated).any()
    assert env.step(np.full((50, 1), 7.0))[3].all()
    again, rewards, *_ = env.step(np.full((50, 1), 7.0))
    assert not rewards.any() and np.isin(again[:, 0], slider_data().observations[::10, 0]).all()


def test_an_unknown_step_halts_the_environment_and_is_worse_than_any_episode(slider_models):
    env = leadline.learned_env(slider_models[False], slider_data(), form="halt", threshold=0)
    env.reset(seed=0)
    _, reward, terminated, _, info = env.step([5.0])
    assert terminated and info["halted"] and reward < slider_data().returns.min()


def test_a_small_planner_takes_a_new_reward(slider_models, tmp_path):
    run = leadline.train(
        "mppi", slider_data(), tmp_path, slider_models[False], **SMALL | {"candidates": 8, "horizon": 2}
    )
    left, right = (leadline.load_policy(run).with_reward(f"{sign}next_observation_0").act([0, 0]) for sign in "-+")
    assert left < 5 < right
