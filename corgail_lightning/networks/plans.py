"""A policy that turns a state and a code into a *plan*: its next few actions."""

import math

import torch
from torch import Tensor, nn

from corgail_lightning.core.batch import Batch
from corgail_lightning.core.spaces import Space
from corgail_lightning.maths.regression import linear_fit
from corgail_lightning.networks.policy import ACTIVATIONS, Policy
from corgail_lightning.networks.settings import NetworkSettings

FLOW_STEPS = 4
TIME_FEATURES = 4
LARGEST_CHANGE = 3.0
SMALLEST_SCALE = 1e-3


def vector_columns(space: Space) -> Tensor:
    """Where a flattened, normalised observation holds anything but an image."""
    parts = space.parts.values() or [space]
    kept = [torch.full((part.size,), part.image_shape is None) for part in parts]
    return torch.cat(kept).nonzero()[:, 0]


def _clock(time: Tensor) -> Tensor:
    angle = math.pi * time
    return torch.cat([2 * time - 1, angle.cos(), angle.sin(), (2 * angle).sin()], -1)


class Flow(nn.Module):
    """Carries Gaussian codes to plans along straight lines (Lipman et al. 2023, Eq. 22-23)."""

    clocks: Tensor

    def __init__(self, context_size: int, plan_size: int, settings: NetworkSettings) -> None:
        super().__init__()
        width, activation = (
            max(settings.hidden, default=plan_size),
            ACTIVATIONS[settings.activation],
        )
        self.read_context = nn.Linear(context_size, width)
        self.read_point = nn.Linear(plan_size + TIME_FEATURES, width, bias=False)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.LayerNorm(width), nn.Linear(width, inner), activation(), nn.Linear(inner, width)
            )
            for inner in settings.hidden
        )
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, plan_size))
        times = torch.arange(FLOW_STEPS)[:, None] / FLOW_STEPS
        self.register_buffer("clocks", _clock(times), persistent=False)

    def _velocity(self, read: Tensor, point: Tensor, clock: Tensor) -> Tensor:
        hidden = read + self.read_point(torch.cat([point, clock], -1))
        for block in self.blocks:
            hidden = hidden + block(hidden)
        with torch.autocast(point.device.type, enabled=False):
            return self.head(hidden.float())

    def forward(self, context: Tensor, codes: Tensor) -> Tensor:
        """`codes` and the plans are [states, codes, plan]."""
        read, point = self.read_context(context)[:, None], codes
        for clock in self.clocks:
            velocity = self._velocity(read, point, clock.expand(*point.shape[:2], -1))
            point = point.add(velocity, alpha=1 / FLOW_STEPS)
        return point

    def loss(self, context: Tensor, plan: Tensor, draws: int = 1) -> Tensor:
        """The velocity's squared error, between each plan and `draws` random codes."""
        plan = plan[:, None].expand(-1, draws, -1)
        codes, time = torch.randn_like(plan), torch.rand_like(plan[..., :1])
        read = self.read_context(context)[:, None]
        velocity = self._velocity(read, codes.lerp(plan, time), _clock(time))
        return (velocity - (plan - codes)).square().mean()


class PlanPolicy(Policy):
    """A plan holds what a linear map from the observation leaves over of each action.

    That turns absolute targets into offsets. A *context* is all that a plan is made from: the
    *state*, which starts with the observation's `vector`, and then the latest change and action.
    """

    columns: Tensor
    baseline: Tensor
    plan_scale: Tensor
    change_scale: Tensor
    frequency: Tensor

    def make_heads(self, code_size: int, settings: NetworkSettings) -> None:
        """A code is as long as the plan that it becomes."""
        actions, columns = self.codec.space.size, vector_columns(self.normaliser.space)
        self.plan_size, self.vector_size = code_size, len(columns)
        self.encodes = settings.encoder != "flat"
        self.state_size = 3 * len(columns) + self.feature_size * self.encodes
        self.context_size = self.state_size + len(columns) + actions
        self.flow = Flow(self.context_size, code_size, settings)
        self.register_buffer("columns", columns, persistent=False)
        self.register_buffer("baseline", torch.zeros(len(columns) + 1, actions))
        self.register_buffer("plan_scale", torch.ones(code_size // actions, actions))
        self.register_buffer("change_scale", torch.ones(len(columns)))
        self.register_buffer("frequency", torch.ones(len(columns)))

    @torch.no_grad()
    def fit(self, shown: Batch) -> None:
        """Take the linear map and the scales from a sample of demonstrated plans."""
        vector, samples = shown["vector"], self.samples_of(shown["actions"])
        self.baseline.copy_(linear_fit(vector, samples[:, 0]))
        offsets = samples - self._expected(vector)[:, None]
        self.plan_scale.copy_(offsets.std(0, correction=0).clamp(min=SMALLEST_SCALE))
        if self.vector_size:
            # Not a standard deviation, which an angle that wraps round would inflate.
            change = (vector - shown["previous_vector"]).abs().quantile(0.9, 0)
            self.change_scale.copy_(change.clamp(min=SMALLEST_SCALE))
            # One turn across the demonstrated range joins the two ends of any such angle.
            self.frequency.copy_(2 * math.pi / (vector.amax(0) - vector.amin(0)).clamp(min=1))

    def vector(self, observation: Tensor) -> Tensor:
        inputs = self.normaliser(observation).flatten(1)
        return inputs.index_select(1, self.columns).float()

    def samples_of(self, actions: Tensor) -> Tensor:
        """Of [plans, steps, *shape]."""
        return self.codec(actions.flatten(0, 1)).unflatten(0, actions.shape[:2])

    def _expected(self, context: Tensor) -> Tensor:
        with torch.autocast(context.device.type, enabled=False):
            return context[:, : self.vector_size] @ self.baseline[:-1] + self.baseline[-1]

    def context(
        self,
        observation: Tensor,
        vector: Tensor,
        previous_vector: Tensor,
        previous_action: Tensor,
        forgets: Tensor,
        noise: float = 0.0,
    ) -> Tensor:
        """Where it `forgets`, as on an episode's first step, the past is left out."""
        seen = vector + noise * torch.randn_like(vector) if noise else vector
        angle = seen * self.frequency
        state = [seen, angle.sin(), angle.cos()]
        state += [self.features(observation)] if self.encodes else []
        change = ((vector - previous_vector) / self.change_scale).clamp(
            -LARGEST_CHANGE, LARGEST_CHANGE
        )
        offset = (self.codec(previous_action) - self._expected(vector)) / self.plan_scale[0]
        past = torch.cat([change, offset], -1).masked_fill(forgets[:, None], 0.0)
        return torch.cat([*state, past], -1)

    def plan_of(self, vector: Tensor, actions: Tensor) -> Tensor:
        offsets = self.samples_of(actions) - self._expected(vector)[:, None]
        return (offsets / self.plan_scale).flatten(1)

    def action_at(self, context: Tensor, plan: Tensor, step: Tensor) -> Tensor:
        """Each plan's action number `step`."""
        offsets = plan.unflatten(1, self.plan_scale.shape) * self.plan_scale
        index = step[:, None, None].expand(-1, 1, offsets.shape[2])
        return self.codec.to_action(self._expected(context) + offsets.gather(1, index)[:, 0])
