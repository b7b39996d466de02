"""How close the queues are to an equilibrium."""

from typing import Any

import numpy as np
from pytorch_lightning import Callback, Trainer

from corgail_lightning.maths.equilibrium import equilibrium_gap, external_regret
from corgail_lightning.runtime.seeding import seeded


class GameDiagnostics(Callback):
    """Logs the equilibrium gap and each player's regret, in the game between the two queues.

    Args:
        times: How often in a run to measure them.
    """

    def __init__(self, times: int = 50) -> None:
        self.times = times

    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        if not module.playing or not module.due(self.times):
            return
        game = module.game
        with seeded(module.round), trainer.precision_plugin.forward_context():
            payoff = game.payoff(module.agent).cpu().double().numpy()
        joint = np.outer(game.queues.discriminator_weights, game.queues.policy_weights)
        module.metrics |= {
            "game/equilibrium_gap": equilibrium_gap(joint, payoff, -payoff),
            "game/discriminator_regret": external_regret(joint, payoff),
            "game/policy_regret": external_regret(joint.T, -payoff.T),
        }
