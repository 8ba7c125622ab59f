"""What our environments share."""

from typing import Any, ClassVar

from gymnax.environments.environment import Environment

from jaxchaos import settings


class ConfiguredEnvironment(Environment):
    """A gymnax environment whose keyword arguments set its default parameters."""

    Params: ClassVar[type]

    def __init__(self, **fields: Any) -> None:
        self._params = settings.updated(self.Params(), fields, "env")

    @property
    def default_params(self) -> Any:
        return self._params

    def __eq__(self, other: object) -> bool:
        """Equal environments share their programs. A subclass's own attributes may not be comparable."""
        alike = type(self) is type(other) and list(vars(self)) == list(vars(other)) == ["_params"]
        return self is other or (alike and vars(self) == vars(other))

    def __hash__(self) -> int:
        return hash(type(self))

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in settings.values(self._params).items())
        return f"{type(self).__name__}({fields})"
