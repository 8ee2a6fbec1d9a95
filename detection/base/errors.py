"""The error that users see as one line."""

from collections.abc import Sequence


class InputError(Exception):
    """A file or a setting is wrong. The message names it, and needs no traceback."""


def first_few(items: Sequence[object], most: int = 5) -> str:
    """List `items` for a message, cut short when there are many."""
    rest = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(map(str, items[:most])) + rest


def setting(key: str) -> str:
    """How a message names a key of the `data` section, which the commands that need no workspace have as an option."""
    return f"data.{key} (--{key.replace('_', '-')})"


def counted(count: int, one: str, many: str) -> str:
    return f"{count} {one if count == 1 else many}"
