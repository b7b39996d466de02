"""Evaluation during training, and the choice of the best checkpoint."""

import math
import time
from typing import Any

from pytorch_lightning import Callback, Trainer

from corgail_lightning.inference.evaluation import evaluate

PERIODIC_SEED, FINAL_SEED = 1, 0
TOLERATED_ERRORS = 2.0
# Kernel distances lie between 0 and about 1.4. Policies of equal return differ by this much.
TOLERATED_RISE = 0.1


class Evaluation(Callback):
    """Plays the policy on unseen levels, as often as the module's `evaluation` settings say.

    It marks a round as the best so far unless its R-distance is clearly above the lowest one seen.
    The distance is noisy and training usually helps, so a tie goes to the later round.
    """

    def __init__(self) -> None:
        self.threshold = math.inf

    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        if not module.due(module.evaluation.times):
            return
        started = time.perf_counter()
        results = trainer.strategy.broadcast(
            self._measure(module) if trainer.is_global_zero else {}
        )
        module.metrics |= results
        module.last_evaluation = results
        module.is_best = self._is_best(results)
        module.seconds["evaluation"] += time.perf_counter() - started

    def _measure(self, module: Any) -> dict[str, float]:
        settings, final, meter = module.evaluation, module.finished, module.distance_meter
        episodes = settings.final_episodes if final else settings.episodes
        seed = FINAL_SEED if final else PERIODIC_SEED
        with module.trainer.precision_plugin.forward_context():
            results = evaluate(module.policy, module.env, episodes, seed, False, meter, final)
        return {name if "/" in name else f"eval/{name}": value for name, value in results.items()}

    def _is_best(self, results: dict[str, float]) -> bool:
        if "r_distance/kernel_training" not in results:
            return True
        distance, error = results["r_distance/kernel_training"], results["r_distance/kernel_error"]
        margin = TOLERATED_ERRORS * error
        self.threshold = min(self.threshold, distance + margin + TOLERATED_RISE)
        return distance - margin <= self.threshold

    def state_dict(self) -> dict[str, Any]:
        return {"threshold": self.threshold}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.threshold = state_dict["threshold"]
