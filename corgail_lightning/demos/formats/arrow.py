"""Parquet and Arrow tables, with a row for each step or for each episode."""

from functools import cache, partial, reduce
from operator import getitem
from pathlib import Path
from typing import Any

import numpy as np

from corgail_lightning.demos.storage import refuse_oversized
from corgail_lightning.demos.tree import PICTURES, Deferred, Ragged, Table, shape_of


def read_arrow_table(path: Path) -> Any:
    import pyarrow as pa
    from pyarrow import parquet

    if path.suffix.lower() == ".parquet":
        with parquet.ParquetFile(path) as file:
            groups = [file.metadata.row_group(i) for i in range(file.num_row_groups)]
            values = sum(g.column(i).num_values for g in groups for i in range(g.num_columns))
            refuse_oversized(max(values, sum(group.total_byte_size for group in groups)))
            return file.read()
    refuse_oversized(path.stat().st_size)
    with pa.memory_map(str(path)) as file:
        reader = pa.ipc.open_file if file.read(6) == b"ARROW1" else pa.ipc.open_stream
        file.seek(0)
        return reader(file).read_all()


def read_arrow(path: Path) -> Table:
    return columns_of(read_arrow_table(path))


def columns_of(table: Any) -> Table:
    return Table({name: _column(table[name]) for name in table.column_names})


def _column(values: Any) -> Any:
    whole = cache(partial(to_numpy, values))

    def node(first: Any, path: tuple[str, ...]) -> Any:
        if isinstance(first, dict):
            return {name: node(part, (*path, name)) for name, part in first.items()}
        shape = (len(values), *(shape_of(first) or ())[1:])
        coded = isinstance(first, np.ndarray) and any(isinstance(x, bytes) for x in first.flat[:1])
        return Deferred(lambda _: reduce(getitem, path, whole()), shape, PICTURES * coded)

    return node(to_numpy(values[:1]), ())


def to_numpy(values: Any) -> Any:
    """Lists become axes, or `Ragged` if their lengths differ. A struct becomes a dict."""
    import pyarrow as pa

    if isinstance(values, pa.ChunkedArray):
        if pa.types.is_struct(values.type) and values.type.get_field_index("bytes") >= 0:
            return np.concatenate([to_numpy(chunk) for chunk in values.chunks])  # May pass 2 GiB.
        values = values.combine_chunks()
    if isinstance(values, pa.ExtensionArray):
        values = values.storage
    if pa.types.is_struct(values.type):
        parts = zip(values.type, values.flatten(), strict=True)
        fields = {field.name: to_numpy(part) for field, part in parts}
        return fields["bytes"] if fields.keys() == {"bytes", "path"} else fields  # A picture.
    if not hasattr(values, "value_lengths") or not pa.types.is_nested(values.type):
        return values.to_numpy(zero_copy_only=False, writable=True)
    if pa.types.is_map(values.type):
        return np.full(len(values), None)
    return _in_rows(to_numpy(values.flatten()), values.value_lengths().fill_null(0).to_numpy())


def _in_rows(inner: Any, widths: np.ndarray) -> Any:
    if isinstance(inner, dict):
        return {name: _in_rows(part, widths) for name, part in inner.items()}
    if isinstance(inner, np.ndarray) and len(widths) and (widths == widths[0]).all():
        return inner.reshape(len(widths), widths[0], *inner.shape[1:])
    ends = np.cumsum(widths)
    rows = (inner[end - width : end] for end, width in zip(ends, widths, strict=True))
    return Ragged(row if isinstance(row, np.ndarray) else Ragged(row) for row in rows)
