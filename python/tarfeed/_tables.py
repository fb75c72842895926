"""Arrow tables and data frames, described so that the native half can read their memory."""

from dataclasses import dataclass, field, replace
from typing import Any

from . import _native
from ._imports import require


@dataclass(frozen=True)
class Layout:
    """Where the cells of one Arrow array are."""

    array: Any
    length: int
    kind: str = "other"
    offset: int = 0
    validity: Any = None
    numbers: Any = None
    """The buffer of its values, or of the offsets or indices that lead to them."""
    dtype: str = "int32"
    """The type of those numbers."""
    data: Any = None
    list_size: int | None = None
    children: list[tuple[str, "Layout"]] = field(default_factory=list)


def is_table(value: Any) -> bool:
    """Whether it is a table of pyarrow, or a data frame that can become one."""
    is_frame = hasattr(value, "iloc") and hasattr(value, "columns")
    return is_frame or (hasattr(value, "__arrow_c_stream__") and not hasattr(value, "iloc"))


def as_table(value: Any) -> Any:
    pyarrow = require("pyarrow", "a table or a data frame")
    try:
        if hasattr(value, "iloc"):
            # Arrow would share the frame's memory, and so see later changes.
            table = pyarrow.Table.from_pandas(value.copy(), preserve_index=any(value.index.names))
        else:
            table = pyarrow.table(value)
    except pyarrow.ArrowException as error:
        raise ValueError(
            f"the frame is no Arrow table ({error}); drop that column, or give it one type"
        ) from error
    if repeated := {name for name in table.column_names if table.column_names.count(name) > 1}:
        raise ValueError(f"the table has several columns named {min(repeated)!r}; rename or drop all but one")
    return table


def native_table(table: Any) -> _native.Dataset:
    columns = [(name, [_layout(chunk) for chunk in table[name].chunks]) for name in table.column_names]
    return _native.Dataset.from_table(len(table), columns)


def _is_in_order(axes: list[int]) -> bool:
    return axes == sorted(axes)


def _layout(array: Any) -> Layout:
    import pyarrow
    from pyarrow import types

    views = {"string_view": pyarrow.large_string(), "binary_view": pyarrow.large_binary()}
    array = array.cast(views[str(array.type)]) if str(array.type) in views else array
    kind = array.type
    if isinstance(kind, pyarrow.FixedShapeTensorType) and kind.shape and _is_in_order(kind.permutation or []):
        flat = _layout(array.storage)
        for size in reversed(kind.shape[1:]):
            rows = Layout(None, flat.children[0][1].length, "list", list_size=size, children=flat.children)
            flat = replace(flat, children=[("", rows)])
        return replace(flat, list_size=kind.shape[0])
    validity, numbers, data = [*array.buffers(), None, None][:3]
    offsets = "int64" if str(kind).startswith("large_") else "int32"
    common = Layout(array, len(array), offset=array.offset, validity=validity, numbers=numbers, dtype=offsets)
    if types.is_boolean(kind):
        return replace(common, kind="bool")
    if types.is_integer(kind):
        return replace(common, kind="number", dtype=str(kind))
    if types.is_floating(kind):
        return replace(common, kind="number", dtype=f"float{kind.bit_width}")
    if types.is_string(kind) or types.is_large_string(kind):
        return replace(common, kind="text", data=data)
    if types.is_binary(kind) or types.is_large_binary(kind):
        return replace(common, kind="bytes", data=data)
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        size = getattr(kind, "list_size", None)
        return replace(common, kind="list", list_size=size, children=[("", _layout(array.values))])
    if types.is_struct(kind):
        children = [(child.name, _layout(array.field(number))) for number, child in enumerate(kind)]
        return replace(common, kind="struct", children=children)
    if types.is_dictionary(kind):
        return replace(
            common, kind="dictionary", dtype=str(kind.index_type), children=[("", _layout(array.dictionary))]
        )
    return Layout(array, len(array))
