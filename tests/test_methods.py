"""The contract that every method keeps, for each action type that it takes."""

import gymnasium
import numpy as np
import pytest

import leadline
from leadline.engine.runtime import Runtime
from leadline.jobs.methods import METHODS, built_in
from tests.helpers import ORACLE, TINY, check_same_state, check_traced_step, curve, slider_data, small_trainer, usable

VARIANTS = [(name, False) for name in METHODS if built_in(name).learner]
VARIANTS += [(name, True) for name in METHODS if built_in(name).discrete_learner]
COMPILED_VARIANTS = [variant for variant in VARIANTS if built_in(variant[0]).compiles]
ALWAYS_COMPILED = [("mopo", False), ("bcq", True)]
CLONES = "bc", "clone"
every_variant = pytest.mark.parametrize(("method", "discrete"), VARIANTS)


def small(method, discrete=False, **settings):
    """Settings that suit a tiny task and a short run, among those that the method has."""
    wanted = {"rate": 3e-3, "actor_rate": 3e-3, "critic_rate": 3e-3, "discount": 0.7, "target_rate": 0.05}
    wanted |= {"vae_width": 16, "rollout_rows": 500, "rollout_every": 100, "segment": 8, "horizon": 5}
    if method in ("mppi", "cem"):
        wanted |= {"horizon": 3, "candidates": 24}
    if method == "td3-bc":
        wanted["cloning"] = 0.4  # The published weight. The default is made for narrow logs, and these are random.
    if method == "pid":
        wanted["rounds"] = 2
    return usable(method, discrete, TINY | wanted, **settings)


@pytest.fixture
def dynamics(method, discrete, model_for):
    return model_for(built_in(method), discrete)


@pytest.fixture
def make(method, discrete, dynamics):
    ensemble = dynamics and leadline.load_dynamics(dynamics)
    return lambda **options: small_trainer(method, discrete, ensemble=ensemble, **small(method, discrete) | options)


@every_variant
def test_it_learns_saves_and_keeps_within_bounds(method, discrete, dynamics, tmp_path):
    """Cloning gets good logs. Every other method must beat logs that are mostly random, and their clone."""
    env, data = "Discrete" * discrete + "Slider-v0", slider_data(1000, discrete, skill=0.9 if method in CLONES else 0.1)
    run = leadline.train(method, data, tmp_path, dynamics, env, steps=400, **ORACLE | small(method, discrete))
    (member,) = run.members
    assert member["return"] > -2.5
    assert method in CLONES or data.returns.mean() < -6
    assert leadline.evaluate(run)["members"][0]["return"] == pytest.approx(member["return"])

    policy = leadline.load_policy(run)
    far = np.random.default_rng(0).normal(0, 100, (200, len(policy.schema.features)))
    actions = policy.act(far)
    assert np.isin(actions, [4, 5, 6]).all() if discrete else ((actions >= 2) & (actions <= 8)).all()
    assert actions.shape == ((200,) if discrete else (200, 1))
    assert gymnasium.make(env).action_space.contains(policy.act(far[3]))
    assert policy.act(far[3]) == pytest.approx(actions[3], abs=1e-3)


@every_variant
def test_a_seed_fixes_the_result_alone_or_in_company(make):
    first, again, alone = make(), make(), make(seed=1, seeds=1)
    for trainer in (first, again, alone):
        trainer.advance(5)
    check_same_state(first, again, rtol=0, atol=0)
    check_same_state(first, alone, slice(1, 2))
    with pytest.raises(AssertionError):
        check_same_state(first, alone, slice(0, 1))


@pytest.mark.parametrize(("method", "discrete"), COMPILED_VARIANTS)
def test_the_traced_or_compiled_update_agrees_with_eager(make, method, discrete, request):
    check_traced_step(make(), make())
    if (method, discrete) in ALWAYS_COMPILED or request.config.getoption("--compile-all"):
        compiled, eager = make(runtime=Runtime(compiled=True)), make()
        compiled.advance(5), eager.advance(5)
        check_same_state(compiled, eager)


@every_variant
def test_the_paper_preset_runs(make, method, discrete):
    trainer = make(**built_in(method).with_preset("paper").values() | TINY | small(method, discrete))
    assert all(values.isfinite().all() for values in trainer.advance(2).values())


@pytest.mark.parametrize("discrete", [False, True])
def test_the_policy_gradient_learns_from_logged_episodes_alone(discrete, tmp_path):
    env, options = "Discrete" * discrete + "Slider-v0", ORACLE | small("a2c", discrete, real_share=1) | {"steps": 400}
    run = leadline.train("a2c", slider_data(1000, discrete, skill=0.1), tmp_path, env=env, **options)
    assert run.members[0]["return"] > -2.5
    assert not (tmp_path / "dynamics").exists()


def test_the_adversary_lowers_the_models_rewards_for_its_own_member_only(slider_models):
    ensemble = leadline.load_dynamics(slider_models[False])
    options = small("rambo") | {"model_rate": 3e-3, "seeds": 1, "sweep": {"adversary": [0, 30]}}
    trainer = small_trainer("rambo", ensemble=ensemble, **options)
    trainer.advance(300)
    honest, adversarial = trainer.source.imagination.latest[:, 0]
    assert adversarial < honest - 0.05


def test_a_method_without_this_action_type_names_those_with_it(tmp_path):
    with pytest.raises(leadline.InputError, match=r"discrete actions, which iql cannot learn.*cql, bcq, dqn"):
        leadline.train("iql", slider_data(discrete=True), tmp_path)


def test_top_fraction_keeps_the_best_episodes():
    rewards, timeouts = np.repeat([1.0, 4, 2, 3], 25), np.arange(100) % 25 == 24
    data = leadline.Dataset(np.arange(100.0), np.zeros(100), rewards, timeouts=timeouts)
    assert built_in("bc").changed({"top_fraction": 0.5}).config.rows(data).tolist() == [*range(25, 50), *range(75, 100)]


def test_a_runaway_critic_is_called_out(tmp_path, capsys):
    """A huge entropy bonus in the target is a sure way to believe more than the rewards allow."""
    options = ORACLE | TINY | small("sac") | {"steps": 400, "env": "Slider-v0"}
    run = leadline.train("sac", slider_data(), tmp_path, temperature=5, sweep={"entropy_backup": [0, 1]}, **options)
    assert [member["overestimated"] for member in run.members] == [False, True]
    assert capsys.readouterr().err.count("running away") == 1
    sound = tmp_path / "events" / "entropy_backup=0,seed=0"
    assert curve(sound, "value/ceiling")[-1] == 0
    assert curve(sound, "value/believed")[-1] == pytest.approx(curve(sound, "value/true")[-1], abs=1)


@pytest.mark.parametrize(("method", "discrete"), [("sac", False), ("iql", False), ("bc", True)])
def test_sampled_actions_follow_their_log_probabilities(method, discrete, tmp_path):
    run = leadline.train(method, slider_data(discrete=discrete), tmp_path, steps=1, **ORACLE | TINY)
    policy, rng = leadline.load_policy(run), np.random.default_rng(0)
    grid = np.array([4, 5, 6]) if discrete else np.linspace(2.01, 7.99, 599)
    masses = np.exp(policy.log_prob(np.ones((len(grid), 2)), grid)) * (1 if discrete else 0.01)
    actions, log_probs = policy.sample(np.ones((4000, 2)), rng)
    assert masses.sum() == pytest.approx(1, abs=0.05)
    assert actions.mean() == pytest.approx(masses @ grid / masses.sum(), abs=0.1)
    assert np.median(np.abs(log_probs - policy.log_prob(np.ones((4000, 2)), actions))) < 1e-4
