"""What the parts of a method are built from."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from corgail_lightning.core.settings import Settings
from corgail_lightning.experience.demo_source import DemoSource
from corgail_lightning.experience.motion import Motion
from corgail_lightning.experience.policy_queue import PolicyQueue
from corgail_lightning.networks.agent import Agent
from corgail_lightning.networks.encoders import Whitening


@dataclass
class Task:
    """A learner or a reward takes this as its one argument.

    Args:
        agent: The live policy, with its mediator. It is what is evaluated, saved and exported.
        policies: The agent's past selves, with samples of their play.
        demos: None where the environment's reward is all that there is to learn from.
        label: Gives the demonstrator's actions for a batch of observations, if it can be asked.
        whitening: For the discriminator and the critics, where the policy's inputs are whitened.
        motion: What the discriminator reads, if that is not what the policy does.
        reward_reads: What a replay must keep of each step. It is set once the reward is made.
        pays_demonstrations: Whether the reward can be worked out for their steps. Likewise.
    """

    agent: Agent
    settings: Settings
    policies: PolicyQueue
    demos: DemoSource | None = None
    label: Callable[[np.ndarray], np.ndarray] | None = None
    whitening: Whitening | None = None
    motion: Motion | None = None
    reward_reads: tuple[str, ...] = ()
    pays_demonstrations: bool = True
