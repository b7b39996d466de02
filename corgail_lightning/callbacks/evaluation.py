"""Evaluation during and after training, and the choice of the best checkpoint."""

import math
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer

from corgail_lightning.core.errors import UserError
from corgail_lightning.inference.evaluation import evaluate
from corgail_lightning.loop import RoundModule

PERIODIC_SEED, FINAL_SEED = 1, 0
TOLERATED_ERRORS = 2.0
# Kernel distances lie between 0 and about 1.4. Policies of equal return differ by this much.
TOLERATED_RISE = 0.1
TOLERATED_ERROR_FACTOR = 1.2
_SCORES = {"return": "eval/return_mean", "success": "eval/success_rate"}


class Evaluation(Callback):
    """Plays the policy on unseen levels whenever Lightning validates or tests.

    It marks a round as the best so far unless its R-distance is clearly above the lowest one seen.
    The distance is noisy and training usually helps, so a tie goes to the later round.
    """

    def __init__(self) -> None:
        self.threshold, self._best_by = math.inf, "distance"

    def on_validation_batch_end(self, trainer: Trainer, module: RoundModule, *_: Any) -> None:
        if trainer.state.fn != "fit":
            return module.log_dict(self._shared(trainer, module, final=False), batch_size=1)
        with module.stopwatch.evaluating():
            module.last_evaluation = results = self._shared(trainer, module, module.finished)
        module.metrics |= results
        module.evaluated = True
        module.is_best = self._is_best(results, module.settings.evaluation.best_by)

    def on_test_batch_end(self, trainer: Trainer, module: RoundModule, *_: Any) -> None:
        module.log_dict(self._shared(trainer, module, final=True), batch_size=1)

    def _shared(self, trainer: Trainer, module: RoundModule, final: bool) -> dict[str, float]:
        with torch.inference_mode(False), torch.no_grad():  # One R-distance takes gradients.
            results = self.measure(module, final) if trainer.is_global_zero else {}
        return trainer.strategy.broadcast(results)

    def measure(self, module: RoundModule, final: bool) -> dict[str, float]:
        """In float32, as an export plays."""
        settings, results = module.settings.evaluation, dict[str, float]()
        if module.held_out is not None:
            results |= module.learner.held_out_losses(module.held_out)
        if module.env is not None:
            episodes = settings.final_episodes if final else settings.episodes
            seed, meter = FINAL_SEED if final else PERIODIC_SEED, module.distance_meter
            results |= evaluate(module.policy, module.env, episodes, seed, None, meter, final)
        return {name if "/" in name else f"eval/{name}": value for name, value in results.items()}

    def _is_best(self, results: dict[str, float], best_by: str) -> bool:
        if best_by != self._best_by:
            self.threshold, self._best_by = math.inf, best_by
        if best_by in _SCORES:
            if _SCORES[best_by] not in results:
                raise UserError(
                    "evaluation.best_by is success, but the environment's info has no `success` or "
                    "`is_success`. Use return."
                )
            lowest = highest = -results[_SCORES[best_by]]
        elif "r_distance/kernel_training" in results:
            distance = results["r_distance/kernel_training"]
            margin = TOLERATED_ERRORS * results["r_distance/kernel_error"]
            lowest, highest = distance - margin, distance + margin + TOLERATED_RISE
        elif "held_out/action_error" in results:
            lowest = results["held_out/action_error"]
            highest = TOLERATED_ERROR_FACTOR * lowest
        else:
            return True
        self.threshold = min(self.threshold, highest)
        return lowest <= self.threshold

    def state_dict(self) -> dict[str, Any]:
        return {"threshold": self.threshold, "best_by": self._best_by}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.threshold, self._best_by = state_dict["threshold"], state_dict["best_by"]
