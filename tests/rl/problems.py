"""Small decision problems with known answers."""

import gymnasium


class Buttons(gymnasium.Env):
    """Every action pays its own reward, and ends the episode."""

    observation_space = gymnasium.spaces.Discrete(1)

    def __init__(self, rewards):
        self.rewards, self.action_space = rewards, gymnasium.spaces.Discrete(len(rewards))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, self.rewards[action], True, False, {}


class Guess(gymnasium.Env):
    """Pays 1 for the action that `right(observation)` names."""

    action_space = gymnasium.spaces.Discrete(2, start=5)

    def __init__(self, space, right):
        self.observation_space, self.right = space, right

    def reset(self, seed=None, options=None):
        self.observation_space.seed(seed % 2**31)
        self.observation = self.observation_space.sample()
        return self.observation, {}

    def step(self, action):
        return self.observation, float(action == 5 + self.right(self.observation)), True, False, {}
