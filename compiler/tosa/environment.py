"""TOSA's target environment: a level, profiles and extensions, held as an attribute of a module."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from systolab.compiler.errors import InputError

ATTRIBUTE = "tosa.target_env"
VERSIONS = ("1.0", "1.1.draft")  # of the draft, only what 1.0 already has


@dataclass(frozen=True)
class Level:
    """The largest arguments that an implementation must take."""

    rank: int
    kernel: int
    stride: int
    scale: int
    log2_size: int
    nesting: int
    list_size: int


LEVELS = {
    "8k": Level(6, 8192, 8192, 256, 31, 6, 64),
    "none": Level(32, 2**31 - 1, 2**31 - 1, 2048, 63, 256, 256),
}
PROFILES = ("pro_int", "pro_fp")
EXTENSIONS: dict[str, tuple[str, ...]] = {  # each needs one of these profiles
    **dict.fromkeys(("int16", "int4", "doubleround", "inexactround"), ("pro_int",)),
    **dict.fromkeys(("bf16", "fp8e4m3", "fp8e5m2", "fft"), ("pro_fp",)),
    **dict.fromkeys(("variable", "controlflow", "dynamic"), PROFILES),
}

_ATTRIBUTE_TEXT = re.compile(r"\s*#tosa\.target_env\s*<(.*)>\s*", re.DOTALL)
_FIELD = re.compile(r'\s*(\w+)\s*=\s*(?:\[([^\]]*)\]|"([^"]*)"|([\w.]+))\s*(?:,|\Z)')


def _in_order(kind: str, names: Iterable[str], known: Collection[str]) -> tuple[str, ...]:
    names = tuple(names)
    for name in names:
        if not isinstance(name, str) or name not in known:
            raise InputError(f"unknown TOSA {kind} {name!r}; the known ones are {', '.join(known)}")
    return tuple(name for name in known if name in names)


def unsupported_version(found: str) -> str:
    """Why a file or an environment of another version is refused."""
    return f"TOSA version {found} is not supported; the supported ones are 1.0 and 1.1 draft"


@dataclass(frozen=True)
class Environment:
    """What an implementation supports. The defaults are TOSA's; an illegal one cannot be made.

    Names are kept in the specification's order, so that equal environments compare equal.
    """

    level: str = "8k"
    profiles: tuple[str, ...] = PROFILES
    extensions: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        _in_order("level", [self.level], LEVELS)
        object.__setattr__(self, "profiles", _in_order("profile", self.profiles, PROFILES))
        object.__setattr__(self, "extensions", _in_order("extension", self.extensions, EXTENSIONS))
        for extension in self.extensions:
            if not any(profile in self.profiles for profile in EXTENSIONS[extension]):
                needed = " or ".join(EXTENSIONS[extension])
                raise InputError(f"the TOSA extension {extension} needs the profile {needed}")

    @property
    def limits(self) -> Level:
        return LEVELS[self.level]

    def __contains__(self, name: str) -> bool:
        """Whether it has this profile or extension."""
        return name in self.profiles or name in self.extensions

    def including(self, *names: str) -> Self:
        """This environment with more profiles and extensions, and the profiles that those need."""
        profiles = {*self.profiles, *(name for name in names if name in PROFILES)}
        extensions = (*self.extensions, *(name for name in names if name not in PROFILES))
        for extension in _in_order("extension", extensions, EXTENSIONS):
            if profiles.isdisjoint(EXTENSIONS[extension]):
                profiles.add(EXTENSIONS[extension][0])
        return replace(self, profiles=tuple(profiles), extensions=extensions)

    def changes_from(self, other: "Environment") -> list[tuple[str, tuple[str, ...]]]:
        """The fields in which it differs from the other, each with the names that it holds here."""
        fields = {"level": (self.level,), "profiles": self.profiles, "extensions": self.extensions}
        return [
            item for item in fields.items() if getattr(self, item[0]) != getattr(other, item[0])
        ]

    def __str__(self) -> str:
        """The attribute as MLIR now spells it."""
        return (
            f'#tosa.target_env<specification_version = "1.0", level = "{self.level}", '
            f"profiles = [{', '.join(self.profiles)}], extensions = [{', '.join(self.extensions)}]>"
        )

    @classmethod
    def parse(cls, text: str) -> Self:
        """Reads `#tosa.target_env<...>`, with or without a version and quotes."""
        whole = _ATTRIBUTE_TEXT.fullmatch(text)
        body, at = whole[1].strip() if whole else "", 0
        fields: dict[str, Any] = {}
        while (field := _FIELD.match(body, at)) and field[1] not in fields:
            name, items, quoted, bare = field.groups()
            if (items is None) == (name in ("profiles", "extensions")):
                break
            fields[name] = (quoted or bare) if items is None else re.findall(r'[^\s,"]+', items)
            at = field.end()
        if (version := fields.pop("specification_version", "1.0")) not in VERSIONS:
            raise InputError(unsupported_version(version))
        if at < len(body) or fields.keys() != {"level", "profiles", "extensions"}:
            raise InputError(f"a target environment is written like {cls()}")
        return cls(**fields)


def attach(attributes: Mapping[str, Any], environment: Environment) -> dict[str, Any]:
    """A module's attributes, with `environment` in place of any that it had."""
    return {**attributes, ATTRIBUTE: environment}


def attached(*scopes: Mapping[str, Any]) -> Environment | None:
    """The nearest environment in the attributes of nested scopes, given outermost first."""
    return next((scope[ATTRIBUTE] for scope in reversed(scopes) if ATTRIBUTE in scope), None)


def look_up(*scopes: Mapping[str, Any]) -> Environment:
    """The environment in force: the nearest enclosing one wins whole, else TOSA's default."""
    return attached(*scopes) or Environment()
