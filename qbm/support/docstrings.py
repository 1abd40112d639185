"""Settings are described once, in the class that has them, and shown by every class below it."""

import inspect
import re

_HEADING = re.compile(r"^(\w[\w ]*)\n-{3,}\n", re.MULTILINE)
_ENTRY = re.compile(r"^(\w[^:\n]*).*(?:\n+ .*)*", re.MULTILINE)
_ORDER = ("", "Parameters", "Attributes", "Returns", "References", "Examples")


def sections(text: str | None) -> dict[str, str]:
    """Of a docstring in NumPy's style, by their headings. What comes before them is under ""."""
    first, *rest = _HEADING.split(inspect.cleandoc(text or ""))
    return {"": first.strip()} | dict(zip(rest[::2], map(str.strip, rest[1::2]), strict=True))


def entries(section: str) -> dict[str, str]:
    """Each name's entry, which it may share with others."""
    found = _ENTRY.finditer(section)
    return {name.strip(): entry[0] for entry in found for name in entry[1].split(",")}


def joined(parts: dict[str, str]) -> str:
    names = sorted(filter(parts.get, parts), key=lambda name: (*_ORDER, name).index(name))
    return "\n\n".join(f"{name}\n{'-' * len(name)}\n{parts[name]}".lstrip() for name in names)


def inherit_entries(kind: type) -> None:
    """Add the parameters and attributes of our base classes to the docstring of `kind`."""
    if not (kind.__doc__ and kind.__module__.startswith("qbm.")):
        return
    parts = sections(kind.__doc__)
    for base in (base for base in kind.__mro__[1:] if base.__module__.startswith("qbm.")):
        for name in ("Parameters", "Attributes"):
            own, theirs = (entries(p.get(name, "")) for p in (parts, sections(base.__doc__)))
            added = [entry for key, entry in theirs.items() if key not in own]
            parts[name] = "\n".join(dict.fromkeys([*own.values(), *added]))
    kind.__doc__ = joined(parts)
