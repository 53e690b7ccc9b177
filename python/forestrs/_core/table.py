"""A small table of results, which needs no frame library."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

_MAX_ROWS_SHOWN = 60
_LAST_ROWS_SHOWN = 5
# A cell that holds a list shows at most this many of its items.
_MAX_ITEMS_SHOWN = 6


class Table(dict[str, NDArray[Any]]):
    """A dict of columns by name. It prints as an aligned table, and can be passed to
    `pandas.DataFrame` or `polars.DataFrame`."""

    __module__ = "forestrs"

    def __init__(self, /, **columns: ArrayLike) -> None:
        super().__init__({name: np.asarray(column) for name, column in columns.items()})

    @classmethod
    def of_rows(cls, rows: Sequence[Mapping[str, Any]]) -> Self:
        """Build a table from rows. A column gets dtype object unless its items are scalars of one
        kind."""

        def column(name: str) -> NDArray[Any]:
            items = [row.get(name) for row in rows]
            kinds = {np.dtype(type(item)).kind for item in items if np.isscalar(item)}
            is_plain = len(kinds) == 1 and all(map(np.isscalar, items))
            return np.array(items) if is_plain else np.fromiter(items, object)

        return cls(**{name: column(name) for name in dict.fromkeys(chain(*rows))})

    def __getattr__(self, name: str) -> NDArray[Any]:
        if name not in self:
            raise AttributeError(f"the table has no column {name!r}")
        return self[name]

    def _shown(self) -> list[list[str]]:
        """The header and the rows, with the middle of a long table left out."""

        def cells(column: NDArray[Any]) -> list[str]:
            if len(column) <= _MAX_ROWS_SHOWN:
                return [_text(item) for item in column.tolist()]
            return [*cells(column[: _MAX_ROWS_SHOWN // 2]), "…", *cells(column[-_LAST_ROWS_SHOWN:])]

        return [list(self), *map(list, zip(*map(cells, self.values()), strict=True))]

    def __repr__(self) -> str:
        rows = self._shown()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        aligns = [str.rjust if c.dtype.kind in "iuf" else str.ljust for c in self.values()]
        lines = (zip(aligns, row, widths, strict=True) for row in rows)
        return "\n".join(
            "  ".join(align(cell, width) for align, cell, width in line).rstrip() for line in lines
        )

    def _repr_html_(self) -> str:
        from html import escape

        def row(tag: str, cells: list[str]) -> str:
            return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

        header, *rows = self._shown()
        body = "".join(row("td", cells) for cells in rows)
        # These CSS classes keep a notebook from reading dollar signs as mathematics.
        opening = '<table class="tex2jax_ignore mathjax_ignore">'
        return f"{opening}<thead>{row('th', header)}</thead><tbody>{body}</tbody></table>"


def _text(item: object) -> str:
    if isinstance(item, list):
        more = f", … ({len(item)})" if len(item) > _MAX_ITEMS_SHOWN else ""
        return ", ".join(map(_text, item[:_MAX_ITEMS_SHOWN])) + more
    if isinstance(item, float):
        return f"{item:.5g}"
    return "" if item is None else str(item)
