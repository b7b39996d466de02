"""Whether a demonstrator follows plans that its observations do not show."""

import numpy as np
import torch
from torch import Tensor

from corgail_lightning.inference.distance_meter import thinned
from corgail_lightning.maths.regression import kernel_predictions, linear_fit
from corgail_lightning.networks.actions import ActionCodec
from corgail_lightning.networks.features import Thumbnail
from corgail_lightning.networks.normaliser import Normaliser
from corgail_lightning.networks.plans import vector_columns
from corgail_lightning.training.dataset import FEWEST_TO_SPLIT, Dataset

STRETCH, HELD_EVERY = 16, 4
FITTED_STEPS, HELD_STEPS = 1500, 500
FEWEST_STEPS, WIDEST = 500, 256
CHUNK = 64
# People on Push-T pass both, and none of the bundled machines does.
LEAST_UNEXPLAINED, LEAST_PERSISTENCE = 0.45, 4.0


def follows_plans(data: Dataset) -> bool:
    """Discrete actions are left out: a categorical policy does not average them."""
    testable = len(data.training) >= FEWEST_TO_SPLIT - 1 and data.demos.actions is not None
    testable &= data.demos.lengths[data.training].sum() >= FEWEST_STEPS
    if not testable or data.actions.discrete or len(vector_columns(data.observations)) > WIDEST:
        return False
    unexplained, persistence = hidden_intent(data)
    return unexplained > LEAST_UNEXPLAINED and persistence > LEAST_PERSISTENCE


def hidden_intent(data: Dataset) -> tuple[float, float]:
    """Predicts actions from observations, on held-out stretches of the training episodes.

    Returns the error as a share of a linear map's, and as a multiple of its change from one step to
    the next. A machine's actions can be predicted, apart from noise that does not persist.
    """
    rows = data.demos.rows(data.training)
    held = rows // STRETCH % HELD_EVERY == 0
    tested, fitted = rows[held & ~np.isin(rows, data.demos.starts)], rows[~held]
    if not (len(tested) and len(fitted)):
        return 0.0, 0.0
    tested = tested[thinned(len(tested), HELD_STEPS)]
    fitted = fitted[thinned(len(fitted), FITTED_STEPS)]
    features, vector, actions = _read(data, np.concatenate([fitted, tested, tested - 1]))
    count = len(fitted)
    weights = linear_fit(vector[:count], actions[:count])
    left = actions - vector @ weights[:-1] - weights[-1]
    misses = left[count:] - kernel_predictions(features[:count], left[:count], features[count:])
    now, before = misses.chunk(2)
    error = _typical(now)
    return error / (_typical(left[count:]) + 1e-4), error / (_typical(now - before) + 1e-6)


def _read(data: Dataset, rows: np.ndarray) -> tuple[Tensor, Tensor, Tensor]:
    """Short features, the entries that are not images, and standardised actions."""
    assert data.demos.actions is not None
    normaliser, thumbnail = Normaliser(data.observations), Thumbnail(data.observations)
    normaliser.fit(data.sample_of_observations())
    columns, features, vectors = vector_columns(data.observations), [], []
    for part in np.split(rows, range(CHUNK, len(rows), CHUNK)):
        inputs = normaliser(torch.from_numpy(data.demos.observations[part]))
        features.append(thumbnail(inputs))
        vectors.append(inputs.flatten(1)[:, columns])
    actions = ActionCodec(data.actions)(torch.from_numpy(data.demos.actions[rows]))
    actions = (actions - actions.mean(0)) / (actions.std(0) + 1e-6)
    return torch.cat(features), torch.cat(vectors), actions


def _typical(errors: Tensor) -> float:
    """The median, because a machine's few sudden switches would dominate a mean."""
    return float(errors.square().mean(1).median())
