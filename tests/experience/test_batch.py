import pytest
import torch

from corgail_lightning.core.batch import chunks, join, size


@pytest.mark.parametrize(
    ("shape", "sizes"),
    [((0, 3), [0]), ((2048, 3), [2048]), ((4098, 3), [1366] * 3), ((3, 2**21), [1, 1, 1])],
)
def test_chunks_hold_few_rows_and_few_bytes(shape, sizes):
    batch = {"observation": torch.rand(shape)}
    parts = chunks(batch)
    assert [size(part) for part in parts] == sizes
    assert torch.equal(join(parts)["observation"], batch["observation"])
