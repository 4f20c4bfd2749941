"""Small finite problems, whose exact values are the oracle for learners and estimators."""

import numpy as np
from scipy import sparse

import leadline
from leadline.planners.tabular import FiniteMDP

STATES, ACTIONS = 4, 2


def random_mdp(seed, discount=0.9):
    """Each step ends the episode with a chance of 0.3."""
    rng = np.random.default_rng(seed)
    transitions = sparse.csr_array(0.7 * rng.dirichlet(np.ones(STATES), STATES * ACTIONS))
    return FiniteMDP(transitions, rng.normal(size=(STATES, ACTIONS)), discount)


def random_policy(seed):
    return np.random.default_rng(seed).dirichlet(np.full(ACTIONS, 8), STATES)


def draw(probabilities, rng):
    return (rng.random((len(probabilities), 1)) > probabilities.cumsum(1)).sum(1)


def sampled(mdp, policy, episodes, seed=0):
    """Episodes from state 0, with their action probabilities."""
    rng, transitions, rows = np.random.default_rng(seed), mdp.transitions.toarray(), []
    episode, states = np.arange(episodes), np.zeros(episodes, int)
    while len(episode):
        actions = draw(policy[states], rng)
        following = draw(transitions[states * ACTIONS + actions], rng)
        ended = following == STATES
        rows.append(np.c_[episode, states, actions, ended])
        episode, states = episode[~ended], following[~ended]
    rows = np.concatenate(rows)
    _, states, actions, ended = rows[np.argsort(rows[:, 0], kind="stable")].T
    log_probs = np.log(policy[states, actions])
    arrays = states.astype(float), actions, mdp.rewards[states, actions], ended
    return leadline.Dataset(*arrays, action_log_probs=log_probs, action_choices=range(ACTIONS))


class TablePolicy:
    """A policy of a user's own, by the protocol."""

    def __init__(self, probabilities):
        self.table = probabilities

    def act(self, observations):
        return self.table[observations[:, 0].astype(int)].argmax(1)

    def sample(self, observations, rng):
        actions = draw(self.table[observations[:, 0].astype(int)], rng)
        return actions, self.log_prob(observations, actions)

    def log_prob(self, observations, actions):
        return np.log(self.table[observations[:, 0].astype(int), actions])
