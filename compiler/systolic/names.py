"""Names for what the backend adds to a function. A model's own tensors may be called anything."""

from collections.abc import Container


def fresh_name(stem: str, taken: Container[str]) -> str:
    """The stem, numbered if it is taken."""
    name, number = stem, 1
    while name in taken:
        name, number = f"{stem}_{number}", number + 1
    return name
