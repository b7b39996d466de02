"""Soft actor-critic, on replay that the reward pays afresh in every round."""

import math
from collections.abc import Iterator, Sequence
from copy import deepcopy

import torch
from torch import Tensor

from corgail_lightning.core.batch import Batch, chunks, join, select, size, take
from corgail_lightning.core.errors import UserError
from corgail_lightning.experience.demo_source import DemoSource
from corgail_lightning.experience.replay import Replay
from corgail_lightning.experience.source import Rollout, Source, with_live_codes
from corgail_lightning.experience.task import Task
from corgail_lightning.experience.windows import draw_windows, without_last_steps
from corgail_lightning.learners import sac_losses as losses
from corgail_lightning.learners.inverse_dynamics import InverseDynamics, inverse_loss
from corgail_lightning.learners.learner import Learner, RewardFunction
from corgail_lightning.networks.actions import Gaussian
from corgail_lightning.networks.agent import Agent
from corgail_lightning.networks.critics import TwinCritics
from corgail_lightning.networks.encoders import in_style
from corgail_lightning.runtime.turn import Player, Turn

BLOCK = 4  # Steps of the critics whose targets are worked out together.
ACTOR_EVERY = 2  # Steps of the critics for each of the actor's.
AVERAGING = 0.02  # How far the averaged actor follows the trained one, after each block.
LEAST_LOG_STD = -4.0
_START = ("observation", "code", "action", "state", "taken", "cloned")
_END = ("next_observation", "next_code", "next_state")


def _nothing(steps: Batch) -> Tensor:
    return torch.zeros_like(steps["terminated"], dtype=torch.float32)


class SAC(Learner):
    """The task's policy is a running average of the actor. Replay is not checkpointed.

    The optimiser owns the policy's tensors, so the two trade weights for the length of an update.
    """

    begun: Tensor

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        blueprint, policy = task.agent.blueprint, task.agent.policy
        self.settings = settings = task.settings.sac
        if blueprint.observations.has_images:
            raise UserError("sac reads vectors, and the observations hold images. Use ppo.")
        acted = task.demos is not None and task.demos.has_actions
        if settings.cloning_steps and not acted:
            raise UserError(
                "sac.cloning_steps needs actions, and these demonstrations have none. Unset it."
            )
        if task.settings.cloning.weight and not settings.expert_share:
            raise UserError(
                "sac clones the demonstrated part of each batch, and sac.expert_share is 0. "
                "Raise it, or set cloning.weight to 0."
            )
        policy.critic.requires_grad_(False)  # That one is PPO's.
        self.whitening = task.whitening
        width = blueprint.observations.size if task.whitening is None else policy.feature_size
        self.critics = TwinCritics(width + blueprint.style_size, blueprint.actions, settings.hidden)
        self.targets = deepcopy(self.critics).requires_grad_(False)
        self.spare = deepcopy(policy).requires_grad_(False)  # Whichever is not in the policy.
        self.clone = deepcopy(self.spare)  # The policy as the game began.
        guesses = settings.expert_share and not acted
        self.inverse = InverseDynamics(blueprint, settings.hidden) if guesses else None
        self.register_buffer("begun", torch.tensor(False))
        self.replay: Replay | None = None

    def players(self) -> dict[str, Player]:
        lr, decay = self.settings.lr, self.settings.lr_decay
        return {
            "policy": Player(self.task.agent.policy, lr, decay),
            "critic": Player(self.critics, lr),
        } | ({} if self.inverse is None else {"inverse": Player(self.inverse, lr)})

    def _begin(self, turn: Turn) -> None:
        demos, policy, settings = self.task.demos, self.task.agent.policy, self.settings
        if settings.cloning_steps:
            assert demos is not None
            sizes = [turn.share(settings.batch)] * settings.cloning_steps
            turn.descend("policy", losses.cloning_loss, ((policy, demos.sample(n)) for n in sizes))
        for copy in (self.spare, self.clone):
            copy.load_state_dict(policy.state_dict())
        self.begun.fill_(True)

    def _weight_pairs(self) -> Iterator[tuple[Tensor, Tensor]]:
        for own, spare in zip(
            self.task.agent.policy.parameters(), self.spare.parameters(), strict=True
        ):
            if own.requires_grad:
                yield own.detach(), spare

    def _trade_weights(self) -> None:
        for own, spare in self._weight_pairs():
            held = own.clone()
            own.copy_(spare)
            spare.copy_(held)
        torch.clear_autocast_cache()

    def _average_actor(self) -> None:
        distribution = self.task.agent.policy.distribution
        if isinstance(distribution, Gaussian):  # Entropy widens it where the critics are flat.
            widest = self.task.agent.blueprint.network.log_std
            distribution.log_std.detach().clamp_(min(LEAST_LOG_STD, widest), widest)
        for own, average in self._weight_pairs():
            average.lerp_(own, AVERAGING)

    def anchor_weight(self) -> float:
        """Scaled by the chance of lasting a demonstration: a clone that falls is no guide."""
        demos, replay = self.task.demos, self.replay
        assert replay is not None
        if demos is None:
            return self.settings.anchor
        excess = max(0.0, replay.endings_per_step - demos.endings_per_step)
        return self.settings.anchor * math.exp(-excess * demos.mean_length)

    @property
    def _updates(self) -> int:
        rollout = self.task.settings.rollout
        wanted = self.settings.updates_per_step * rollout.num_envs * rollout.steps
        return BLOCK * max(1, round(wanted / BLOCK))

    def remember(self, rollout: Rollout) -> Source:
        if self.replay is None or self.replay.num_envs != rollout.num_envs:
            task = self.task
            self.replay = Replay(task.agent, self.settings.capacity, rollout, task.reward_reads)
        else:
            self.replay.add(rollout)
        return self.replay

    def update(self, rollout: Rollout, reward: RewardFunction, turn: Turn) -> Batch:
        assert self.replay is not None
        settings, policy = self.settings, self.task.agent.policy
        if not self.begun:
            self._begin(turn)
        batch = max(2, turn.share(settings.batch))
        shown = min(batch - 1, max(1, round(batch * settings.expert_share)))
        shown *= bool(settings.expert_share)
        if self.inverse is not None:
            parts = (self.replay.sample(batch) for _ in range(self._updates // ACTOR_EVERY))
            turn.descend("inverse", inverse_loss, ((self.inverse, policy, part) for part in parts))
        steps, windows = self._draw(reward, shown, batch - shown)
        unpaid = 0 if self.task.pays_demonstrations else shown
        anchor = torch.tensor(self.anchor_weight(), device=self.begun.device)  # A graph's input.
        weights = settings.entropy, self.task.settings.cloning.weight, shown, anchor
        self._trade_weights()
        for block in range(0, self._updates, BLOCK):
            drawn = {key: value[block : block + BLOCK].flatten() for key, value in windows.items()}
            start = take(steps["start"], drawn["start"])
            end = take(steps["end"], drawn["end"])
            targets = turn.traced(losses.critic_targets, self.targets, self.spare, {**drawn, **end})
            batches = [
                {key: value[first : first + batch] for key, value in start.items()}
                for first in range(0, BLOCK * batch, batch)
            ]
            pairs = zip(batches, targets.split(batch), strict=True)
            valued = ((self.critics, *pair, unpaid) for pair in pairs)
            turn.descend("critic", losses.critic_loss, valued)
            self.targets.follow(self.critics, 1 - (1 - settings.target_rate) ** BLOCK)
            if self.replay.rounds > settings.critic_rounds:
                series = ((policy, self.critics, b, *weights) for b in batches[::ACTOR_EVERY])
                turn.descend("policy", losses.actor_loss, series)
                self._average_actor()
        self._trade_weights()
        return rollout.steps

    @torch.no_grad()
    def _draw(self, reward: RewardFunction, shown: int, own: int) -> tuple[dict[str, Batch], Batch]:
        """A round's windows, [updates, batch], and the steps that they start and end at."""
        settings, updates = self.settings, self._updates
        sources: list[tuple[DemoSource | Replay | None, int]]
        sources = [(self.task.demos, shown), (self.replay, own)]
        parts, drawn, offset = list[Batch](), list[Batch](), 0
        for source, count in sources:
            if source is None or not count:
                continue
            paid = reward if source is self.replay or self.task.pays_demonstrations else _nothing
            steps, windows = draw_windows(
                source, updates * count, settings.return_steps, paid, settings.gamma
            )
            if self.inverse is not None and source is not self.replay:
                steps["action"] = self.inverse.guess(self.task.agent.policy, steps)
                windows = without_last_steps(windows, steps)
            # Rewards are 1 - gamma of a step's score. The actor's other terms are set against it.
            windows["return"] = windows["return"] / (1 - settings.gamma)
            windows |= {key: windows[key] + offset for key in ("start", "end")}
            offset += size(steps)
            parts += (select(self._inputs(part), *_START, *_END) for part in chunks(steps))
            drawn.append({key: value.view(updates, count) for key, value in windows.items()})
        inputs = join(parts)
        ends = {"start": select(inputs, *_START), "end": select(inputs, *_END)}
        return ends, {key: torch.cat([each[key] for each in drawn], 1) for key in drawn[0]}

    def _inputs(self, steps: Batch) -> Batch:
        """Adds what the networks read of each step, and of the one after it."""
        agent, code = self.task.agent, steps["code"]
        after = {
            "observation": steps["next_observation"],
            "previous_action": steps["action"],
            "first": torch.zeros_like(steps["first"]),
            "style": steps["style"],
        }
        cloned = taken = agent.policy.codec(steps["action"])
        if self.settings.anchor:
            clone = self.clone
            cloned = losses.proposal(clone, clone(clone.features(steps["observation"]), code), True)
        return {
            **steps,
            "cloned": cloned,
            "state": self._state(steps["observation"], code),
            "taken": taken,
            "next_state": self._state(steps["next_observation"], code),
            "next_code": with_live_codes(agent, after)["code"],
        }

    def _state(self, observation: Tensor, code: Tensor) -> Tensor:
        """The critics read a code's style, but not the part that is drawn anew at each step."""
        policy = self.task.agent.policy
        state, style = policy.normaliser(observation), code[:, : policy.style_size]
        if self.whitening is not None:
            state = in_style(self.whitening, self.whitening(state), style)
        return torch.cat([state, style], -1)

    @torch.no_grad()
    def utilities(self, agents: Sequence[Agent], steps: Batch) -> Tensor:
        """Each policy's advantage: the value of its own choice, less that of the action taken."""
        observation, code = steps["observation"], steps["code"]
        choices = [self.task.agent.policy.codec(steps["action"])]
        for policy in (agent.policy for agent in agents):
            outputs = policy(policy.features(observation), code)
            choices.append(losses.proposal(policy, outputs, deterministic=True))
        state = self._state(observation, code)
        values = torch.stack([self.critics(state, choice).amin(0) for choice in choices])
        return values[1:] - values[0]
