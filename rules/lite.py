"""Names from `typing`, for the modules that a cold start loads.

Type checkers see the real ones. Importing those would add a fifteenth to a cold `mantlet run`.
"""

from collections import namedtuple

__all__ = ["TYPE_CHECKING", "Any", "Literal", "NamedTuple", "TypeAlias"]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Literal, NamedTuple, TypeAlias
else:
    Any = TypeAlias = object

    class Literal:
        def __class_getitem__(cls, values):
            return str

    class _Fields(type):
        def __new__(cls, name, bases, body):
            if not bases:
                return super().__new__(cls, name, bases, body)
            # From Python 3.14 on, only a finished class tells its annotations.
            fields = type(name, (), body).__annotations__
            defaults = [body.pop(field) for field in fields if field in body]
            made = namedtuple(name, fields, defaults=defaults)
            for key, value in {**body, "__annotations__": fields}.items():
                setattr(made, key, value)
            return made

    class NamedTuple(metaclass=_Fields):
        pass
