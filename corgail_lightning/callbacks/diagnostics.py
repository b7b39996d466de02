"""How close the queues are to an equilibrium."""

from typing import Any

import numpy as np
from pytorch_lightning import Callback, Trainer

from corgail_lightning.loop import RoundModule
from corgail_lightning.maths.equilibrium import equilibrium_gap, external_regret
from corgail_lightning.rewards.game import Game
from corgail_lightning.runtime.seeding import seeded


class GameDiagnostics(Callback):
    """Logs the equilibrium gap and each player's regret, in the game between the two queues.

    Args:
        times: How often in a run to measure them.
    """

    def __init__(self, times: int = 50) -> None:
        self.times = times

    def on_train_batch_end(self, trainer: Trainer, module: RoundModule, *_: Any) -> None:
        game = module.reward
        if not (module.playing and isinstance(game, Game) and module.due(self.times)):
            return
        with seeded(module.round), trainer.precision_plugin.forward_context():
            payoff = game.payoff(game.demos).cpu().double().numpy()
        joint = np.outer(game.queue.weights, module.policies.weights)
        module.metrics |= {
            "game/equilibrium_gap": equilibrium_gap(joint, payoff, -payoff),
            "game/discriminator_regret": external_regret(joint, payoff),
            "game/policy_regret": external_regret(joint.T, -payoff.T),
        }
