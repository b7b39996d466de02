"""The names that people give to the arrays and columns of demonstrations."""

import re
from functools import lru_cache
from typing import Any

_SPELLINGS = {
    "observations": "observations observation obs states state obses obss ob obs_b_t_do",
    "actions": "actions action acts act acs ac a_b_t_da",
    "rewards": "rewards reward rews rew next_reward r_b_t",
    "next_observations": "next_observations next_observation next_obs next_states next_state",
    "episode": (
        "episode episodes episode_id episode_ids episode_index episode_idx episode_number "
        "episode_num episode_no ep ep_id ep_idx eps_id trajectory trajectory_id trajectory_index "
        "traj traj_id traj_ids traj_idx traj_index trial trial_id demo demo_id rollout rollout_id"
    ),
    "env": "env_id env_index env_idx",
    "step": "step steps timestep time_step t frame_index step_index step_idx step_id step_count",
    "starts": (
        "starts episode_starts episode_start ep_starts start_indices is_first first firsts "
        "is_init new_episode"
    ),
    "ends": "episode_ends ep_ends traj_ends trajectory_ends end_indices ends",
    "lengths": (
        "lengths episode_lengths episode_lens ep_lengths ep_lens ep_len traj_lengths traj_lens "
        "trajectory_lengths path_lengths seq_lens lens len_b"
    ),
    "indices": "indices episode_offsets offsets",
    "terminated": "terminated terminations terminals terminal is_terminal terminateds termination",
    "truncated": "truncated truncations timeouts timeout truncateds truncation time_outs",
    "done": "done dones next_done is_last is_done episode_terminals episode_end end_of_episode",
    "valid": "valid valids mask masks",
    "padding": "is_pad padding",
}
# Each role, and the names that it goes by, in order of preference.
NAMES = {role: tuple(names.split()) for role, names in _SPELLINGS.items()}
# These count only where the observations and the actions both have one.
LETTERS = {"observations": ("s", "o"), "actions": ("a",), "rewards": ("r",), "done": ("d",)}
FLAG_ROLES = ("starts", "ends", "terminated", "truncated", "done", "valid", "padding")
FLAG_WORDS = {"true": "1", "yes": "1", "false": "0", "no": "0", "": "0"}
BESIDE = ("meta", "next", "collector")  # Branches that keep marks and rewards, as TorchRL's do.
IRRELEVANT = re.compile(
    r"$|index|unnamed|time|next(_|$)|info|meta|task_index|(is_)?success|(episode_|ep_)?ret(urn)?s?$"
    r"|.*is_pad$"
)

_ASIDE = r"next|prob|(?:^|_)(?:pad|mask|mean|std|dims?|space|shape|names?|label)(?:_|$)"
_SPREAD = {
    role: re.compile(rf"(?:{'|'.join(NAMES[role])})(?:\d+|_.+)?$|{letters}_?\d+$")
    for role, letters in (("observations", "[os]"), ("actions", "a"))
}
_SUFFIXES = {
    name: role
    for role in ("observations", "actions", "rewards", "terminated", "done")
    for name in NAMES[role]
}
_OTHER_MOMENT = re.compile(
    rf"{_ASIDE}|(?:^|_)(?:prev|previous|last|init|initial|final|goal|new|env|n|num|total|max|min)_"
)


@lru_cache(maxsize=4096)
def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name.lower()).strip("_")


def plain(name: Any) -> str:
    """A name without its case and punctuation."""
    return _plain(str(name))


def spread_name(name: str, role: str) -> bool:
    """Whether a plain name is one of several that share a role, as obs_0 and state_angle are."""
    return bool(role in _SPREAD and _SPREAD[role].match(name) and not re.search(_ASIDE, name))


@lru_cache(maxsize=4096)
def suffixed_role(name: str) -> str | None:
    """The role of a plain name such as expert_states."""
    owner, _, last = name.rpartition("_")
    return _SUFFIXES.get(last) if owner and not _OTHER_MOMENT.search(name) else None
