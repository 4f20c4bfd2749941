import copy
import json

import numpy as np
import pytest
import torch

import leadline
from leadline.data.scaling import Affine, Scaling
from leadline.engine import lowering
from leadline.engine.branches import split
from leadline.engine.device_rows import DeviceRows
from leadline.engine.layers import StackedMLP, set_products
from leadline.engine.noise import Noise
from leadline.engine.population import plan
from leadline.engine.runtime import Runtime, choose_runtime
from leadline.engine.spaces import Space
from leadline.engine.tracing import compile_graph
from leadline.engine.trainer import Status
from leadline.engine.transitions import Transitions
from leadline.planners.mopo import mopo
from leadline.policies.bc import BC
from tests.helpers import ORACLE, TINY, check_same_state, check_traced_step, slider_arrays, slider_data, small_trainer


def test_a_stacked_mlp_is_separate_mlps():
    torch.manual_seed(0)
    network, x = StackedMLP([3, 5, 2], copies=4, normalise=True), torch.randn(1, 1, 7, 3)
    (w0, b0), (w1, b1) = network.layers()
    for member in range(4):
        hidden = torch.nn.functional.layer_norm(x[0, 0] @ w0[0, member] + b0[0, member], [5]).relu()
        torch.testing.assert_close(network(x)[0, member], hidden @ w1[0, member] + b1[0, member])


@pytest.mark.parametrize("outputs", [1, 3])
def test_bfloat16_products_still_tell_500_from_501(outputs):
    network = StackedMLP([1, 2, outputs]).requires_grad_(False)
    (w0, b0), (w1, b1) = network.layers()
    w0[:], b0[:], w1[:], b1[:] = torch.tensor([0.0, 1]), torch.tensor([1.0, 0]), torch.tensor([[500.0], [1]]), 0
    set_products(network, torch.bfloat16)
    assert network(torch.tensor([[[[0.0], [1.0]]]]))[0, 0, :, 0].tolist() == [500, 501]


def test_the_quick_silu_is_close_everywhere():
    x = torch.cat([torch.linspace(-30, 30, 60_001), torch.tensor([-1e30, -1e4, 1e4, 1e30])]).requires_grad_()
    exact = torch.nn.functional.silu(x)
    torch.testing.assert_close(lowering.silu(x), exact, atol=1e-4, rtol=1e-6)
    slopes = torch.autograd.grad(exact.sum(), x)[0]
    torch.testing.assert_close(lowering.silu_backward(torch.ones_like(x), x), slopes, atol=1e-4, rtol=0)


def test_the_optimiser_is_adam():
    trainer = small_trainer("bc", seeds=1, anneal=0)
    twin = copy.deepcopy(trainer.learner)
    adam = torch.optim.Adam(twin.parameters(), lr=1e-3)
    for rows in trainer.source.batches(0, 20, [torch.Generator().manual_seed(0)], [0]):
        trainer.training_step(rows, Noise(None, None))
        adam.zero_grad()
        twin.error(Transitions.unpack(rows, twin.space)).mean().backward()
        adam.step()
    torch.testing.assert_close(trainer.learner.policy.state_dict(), twin.policy.state_dict())


def test_annealing_is_flat_and_then_a_cosine():
    learner = small_trainer("bc", seeds=1, steps=100).learner
    for step, expected in {0: 2, 60: 2, 70: 1 + 0.5**0.5, 80: 1, 100: 0}.items():
        learner.step.fill_(step)
        assert float(learner.annealed(torch.tensor(2.0), torch.tensor(0.4))) == pytest.approx(expected, abs=1e-5)


def test_a_sweep_crosses_values_with_seeds():
    members = plan(mopo, 3, 2, {"penalty": [0, 2], "horizon": [1.0]}).members
    assert [member.name for member in members] == [f"penalty={p},horizon=1,seed={s}" for p in (0, 2) for s in (3, 4)]


@pytest.mark.parametrize(
    ("sweep", "message"),
    [({"width": [1, 2]}, "cannot be swept"), ({"penalty": [-1]}, "at least 0"), ({"horizon": [1.5]}, "whole number")],
)
def test_a_bad_sweep_is_refused(sweep, message):
    with pytest.raises(leadline.InputError, match=message):
        plan(mopo, 0, 1, sweep)


def test_a_swept_member_matches_the_same_setting_alone(slider_models):
    options = {"ensemble": leadline.load_dynamics(slider_models[False]), "rollout_rows": 200, "seeds": 1}
    swept = small_trainer("mopo", sweep={"penalty": [0, 5], "horizon": [1, 3], "real_share": [0.9, 0.2]}, **options)
    alone = small_trainer("mopo", penalty=5, horizon=3, real_share=0.2, **options)
    swept.advance(10), alone.advance(10)
    check_same_state(swept, alone, slice(7, 8))
    with pytest.raises(AssertionError):
        check_same_state(swept, alone, slice(3, 4))


def test_seeds_and_coefficients_share_one_graph_and_sac_splits_in_two():
    def graph(**options):
        return check_traced_step(small_trainer("sac", **options), small_trainer("sac", **options))

    first = graph()
    assert first.code == graph(seed=5, cloning=0.7, discount=0.5, steps=123).code
    assert len(split(first.graph).branches) == 2


def test_tracing_refuses_a_read_back(monkeypatch):
    error = BC.error
    monkeypatch.setattr(BC, "error", lambda self, batch: error(self, batch) * (1 if batch.rewards.sum() > 0 else 2))
    with pytest.raises(Exception, match="data-dependent|local_scalar"):  # noqa: RUF043
        check_traced_step(small_trainer("bc"), small_trainer("bc"))


def test_compiled_branches_agree_with_eager():
    def compile(graph):
        return torch._inductor.compile(graph, [node.meta["val"] for node in graph.graph.find_nodes(op="placeholder")])

    import torch._inductor

    check_traced_step(small_trainer("sac"), small_trainer("sac"), compile)


def test_code_for_one_vector_width_is_never_reused_for_another(monkeypatch):
    from torch._inductor.codecache import compiled_fx_graph_hash
    from torch.fx.experimental.proxy_tensor import make_fx

    def key(capability):
        monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: capability)
        return compile_graph(graph, Runtime(), 1)

    graph = make_fx(lambda x: (2 * x,), tracing_mode="fake")(torch.ones(3))
    monkeypatch.setattr("torch._inductor.compile", lambda graph, *_: compiled_fx_graph_hash(graph, [], {}, [])[0])
    assert key("AVX2") == key("AVX2") != key("AVX512")


def test_members_on_separate_threads_get_the_same_bits_as_alone():
    runtime = Runtime(compiled=True)
    alone = small_trainer("sac", runtime=runtime, seed=2, seeds=1)
    torch.set_num_threads(2)
    try:
        together = small_trainer("sac", runtime=runtime, seeds=3)
        together.advance(60)
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(1)
    alone.advance(60)
    check_same_state(together, alone, slice(2, 3), rtol=0, atol=0)


def test_a_diverged_member_keeps_its_last_good_state_and_spares_the_others():
    trainer, alone = small_trainer("sac"), small_trainer("sac", seed=1, seeds=1)
    trainer.advance(50)
    good = copy.deepcopy(trainer.training_step.state_dict())
    trainer.learner.settings.critic_rate[0] = 1e30
    trainer.advance(50), trainer.advance(50), alone.advance(150)
    assert trainer.status.tolist() == [Status.DIVERGED, Status.RUNNING]
    assert all(torch.equal(tensor[0], good[name][0]) for name, tensor in trainer.training_step.state_dict().items())
    check_same_state(trainer, alone, slice(1, 2), atol=2e-3)


def test_a_diverged_member_is_reported_and_not_loaded(tmp_path, capsys):
    options = ORACLE | TINY | {"steps": 250, "sweep": {"critic_rate": [1e30, 1e-3]}, "env": "Slider-v0"}
    run = leadline.train("sac", slider_data(), tmp_path, **options)
    assert "went non-finite" in capsys.readouterr().err
    lost, kept = json.loads((tmp_path / "summary.json").read_text())["members"]
    assert (lost["diverged"], lost["return"], kept["diverged"], kept["steps"]) == (True, None, False, 250)
    row = np.ones(2)
    assert leadline.load_policy(run).act(row) == leadline.load_policy(run, 1).act(row)
    assert np.isfinite(leadline.load_policy(run, 0).act(row))


def test_short_runs_and_machines_without_a_compiler_run_eagerly(monkeypatch, capsys):
    assert [choose_runtime("cpu", "auto", "auto", updates).compiled for updates in (500, 50_000)] == [False, True]
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert not choose_runtime("cpu", "auto", "auto", 50_000).compiled
    assert "No C++ compiler" in capsys.readouterr().err


def test_a_population_too_large_for_memory_is_refused_with_a_size_that_fits(tmp_path, monkeypatch):
    monkeypatch.setattr(Runtime, "free_memory", lambda self: 50_000_000)
    with pytest.raises(leadline.InputError, match=r"\b1 would fit"):
        leadline.train("sac", slider_data(), tmp_path / "run", seeds=40, **ORACLE)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("has_next", [True, False])
def test_the_table_gives_back_the_datasets_transitions(has_next):
    arrays = slider_arrays(100) | {"terminals": np.arange(100) == 19}
    data = leadline.Dataset(**arrays | ({} if has_next else {"next_observations": None}))
    scaling = Scaling(Affine.identity(2), Affine.identity(1), Affine.identity(1))
    batch = Transitions.unpack(DeviceRows(data, scaling, "cpu")(torch.arange(100)), Space.of(data.schema))
    for name in ("observations", "actions", "next_observations", "rewards", "terminals", "next_known"):
        np.testing.assert_allclose(getattr(batch, name), getattr(data, name).astype(float), rtol=1e-6, err_msg=name)
    np.testing.assert_array_equal(batch.next_actions[:11], data.actions[[*range(1, 10), 9, 11]])
    assert batch.real.all() and not batch.penalties.any()


def test_a_residual_layer_adds_to_its_input():
    network = StackedMLP([1, 2, 2, 1], residual=True)
    for weight, bias in network.layers():
        weight.data.fill_(1), bias.data.zero_()
    assert network(torch.full((1, 1, 1, 1), 3.0)).item() == 2 * (3 + 6) and not network.fusable


@pytest.mark.parametrize(("asked", "size", "compiled"), [("auto", 9, False), ("auto", 10, True), ("on", 9, True)])
def test_a_small_part_of_a_job_is_compiled_only_on_request(asked, size, compiled, monkeypatch):
    monkeypatch.setattr("leadline.engine.runtime._can_compile", lambda: True)
    assert choose_runtime("cpu", "auto", asked, 10**6).on(None).for_part(size, 10).compiled == compiled
