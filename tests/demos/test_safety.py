"""Opening a file runs no code from it, and one that claims too much is refused unread."""

import collections
import json
import pickle
import pickletools
import tempfile
from pathlib import Path

import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st

from corgail_lightning import UserError, load_demos
from corgail_lightning.demos.formats import opening

OBS = np.arange(12.0).reshape(6, 2)


class Call:
    """Pickled as a call, with a state to set on its result."""

    def __init__(self, *recipe):
        self.recipe = recipe

    def __reduce__(self):
        return self.recipe


TRAP = Call(open, ("sprung", "w"))
REBUILD = np.empty(0).__reduce__()[0]


def load_pickle(contents, protocol=4):
    Path("d.pkl").write_bytes(pickle.dumps(contents, protocol))
    return load_demos("d.pkl")


@pytest.mark.parametrize("protocol", range(6))
def test_arrays_and_plain_containers_are_read(protocol):
    episode = collections.defaultdict(list, obs=np.asfortranarray(OBS).astype(">f4"), tags={"a"})
    episode["actions"] = collections.deque(np.arange(6))
    episode["infos"] = np.array([collections.OrderedDict(name=np.str_("x"), raw=b""), None])
    demos = load_pickle([episode, episode], protocol)
    assert np.array_equal(demos.observations, np.concatenate([OBS, OBS]))
    assert demos.actions.tolist() == [*range(6)] * 2


def test_pickles_appended_to_one_file():
    Path("d.pkl").write_bytes(b"".join(pickle.dumps((OBS[:n], OBS[:n])) for n in (2, 6)))
    assert load_demos("d.pkl").lengths.tolist() == [2, 6]


@pytest.mark.parametrize(
    "call",
    [
        TRAP,
        Call(eval, ("open('sprung', 'w')",)),
        Call(np.save, ("sprung", 0)),
        Call(np.memmap, ("sprung", "u1", "w+", 0, (1,))),
        Call(getattr, (np.ndarray, "tofile")),
        Call(pickle.loads, (pickle.dumps(TRAP),)),
        Call(collections.defaultdict, (open,)),
    ],
)
@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_any_other_callable_is_refused_without_running(call, protocol):
    with pytest.raises(UserError, match="never loaded"):
        load_pickle({"obs": OBS, "note": call}, protocol)
    np.save("boxed", {"obs": OBS, "note": call})
    np.savez("member", obs=np.array([call, call]))
    for name in ("boxed.npy", "member.npz"):
        with pytest.raises(UserError, match="never loaded"):
            load_demos(name)
    assert not list(Path().glob("sprung*"))


@pytest.mark.parametrize(
    "call",
    [
        Call(np.ndarray, ((1,), np.dtype("O"), b"A" * 8)),
        Call(np.float32(0).__reduce__()[0], (np.dtype("O"), b"A" * 8)),
        Call(REBUILD, (np.ndarray, (0,), b"b"), (1, (9,), np.dtype("O"), False, [1])),
        Call(REBUILD, (np.ndarray, (0,), b"b"), (1, (2**40,), np.dtype("f8"), False, b"")),
    ],
)
def test_bytes_never_become_objects_or_unfilled_arrays(call):
    with pytest.raises(UserError, match="damaged"):
        load_pickle({"obs": call})


def test_a_small_pickle_of_a_huge_list_is_refused():
    nested = [0.0] * 1000
    for _ in range(4):
        nested = [nested] * 1000
    with pytest.raises(UserError, match="over the limit"):
        load_pickle({"obs": nested})


@given(st.data())
def test_a_corrupted_pickle_is_read_or_explained(data):
    raw = bytearray(pickletools.optimize(pickle.dumps([{"obs": OBS, "actions": OBS}], 2)))
    raw[data.draw(st.integers(0, len(raw) - 1))] = data.draw(st.sampled_from(b"\0\1()]}NRbtK0"))
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "d.pkl")).write_bytes(raw)
        try:
            outcome = load_demos(path).steps
        except UserError as error:
            outcome = str(error)
    assert outcome == 6 or "d.pkl" in outcome


def zarr_store(**changes):
    zarr.save_array(
        "d.zarr", OBS, path="obs", **{"zarr_format": 2} if zarr.__version__ > "3" else {}
    )
    path = Path("d.zarr/obs/.zarray")
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    return "d.zarr"


def test_zarrs_pickle_codec_is_never_used():
    store = zarr_store(compressor={"id": "pickle", "protocol": 4})
    Path(store, "obs/0.0").write_bytes(pickle.dumps(TRAP))
    with pytest.raises(UserError, match="'pickle', which is never loaded"):
        load_demos(store)
    assert not Path("sprung").exists()


def test_a_zarr_array_that_claims_too_much_is_refused_unread():
    with pytest.raises(UserError, match="over the limit of 64 GiB"):
        load_demos(zarr_store(shape=[2**40, 2]))


@pytest.mark.parametrize("name", ["d.json", "d.jsonl", "d.csv", "d.dat"])
def test_text_has_a_limit_of_its_own(name, monkeypatch):
    monkeypatch.setattr(opening, "MAX_TEXT_BYTES", 9)
    Path(name).write_text("0123456789")
    with pytest.raises(UserError, match="text file may take up to"):
        load_demos(name)


def test_endless_nesting_gets_a_message():
    Path("d.json").write_text("[" * 100_000)
    loop = {}
    loop["again"] = loop
    for load in (lambda: load_demos("d.json"), lambda: load_pickle(loop)):
        with pytest.raises(UserError, match="damaged"):
            load()
