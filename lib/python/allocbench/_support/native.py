"""The compiled copies and pool."""

from typing import TYPE_CHECKING

from allocbench._support.compiled import compiled

if TYPE_CHECKING:
    from allocbench import _native as native
else:
    native = compiled("allocbench._native")

__all__ = ["native"]
