"""Arrow data: Parquet tables, and imitation's dataset folders."""

from pathlib import Path
from typing import Any

import numpy as np

from corgail_lightning.core.errors import UserError
from corgail_lightning.demos.arrays import Columns, assign_roles
from corgail_lightning.demos.demonstrations import Demonstrations
from corgail_lightning.demos.formats.python import read_python
from corgail_lightning.demos.formats.tables import from_table
from corgail_lightning.demos.storage import refuse_oversized


def to_numpy(values: Any) -> Any:
    """An Arrow array as NumPy: nested lists become dimensions, and a struct becomes a dict."""
    import pyarrow as pa

    if isinstance(values, pa.ChunkedArray):
        values = values.combine_chunks()
    if isinstance(values, pa.ExtensionArray):
        values = values.storage
    if pa.types.is_struct(values.type):
        return {
            f.name: to_numpy(part) for f, part in zip(values.type, values.flatten(), strict=True)
        }
    if not pa.types.is_nested(values.type):
        return values.to_numpy(zero_copy_only=False, writable=True)
    if len(widths := values.value_lengths().unique().to_pylist()) != 1 or widths == [None]:
        raise UserError("A column is empty, or its rows hold lists of different lengths.")
    inner = to_numpy(values.flatten())
    return inner.reshape(len(values), widths[0], *inner.shape[1:])


def read_parquet_table(path: Path) -> Any:
    from pyarrow import parquet

    with parquet.ParquetFile(path) as file:
        groups = [file.metadata.row_group(i) for i in range(file.num_row_groups)]
        values = sum(g.column(i).num_values for g in groups for i in range(g.num_columns))
        refuse_oversized(max(values, sum(group.total_byte_size for group in groups)))
        return file.read()


def read_parquet(path: Path, limit: int | None, columns: Columns) -> Demonstrations:
    table = read_parquet_table(path)
    return from_table(table.column_names, lambda index, _: to_numpy(table.column(index)), columns)


def read_arrow_stream(path: Path, limit: int | None, columns: Columns) -> Demonstrations:
    """One row for each episode. imitation's `infos` column is jsonpickle, and is never read."""
    import pyarrow as pa

    refuse_oversized(path.stat().st_size)
    with pa.memory_map(str(path)) as file:
        table = pa.ipc.open_stream(file).read_all()[:limit]
        roles = assign_roles(table.column_names, columns)
        rows = range(len(table))
        return read_python([{r: _cell(table[n][i]) for r, n in roles.items()} for i in rows], {})


def _cell(scalar: Any) -> Any:
    return to_numpy(scalar.values) if hasattr(scalar, "values") else np.asarray(scalar.as_py())
