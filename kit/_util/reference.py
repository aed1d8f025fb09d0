"""Passing a named tuple between compiled functions by its address.

numba passes one by value, which for a dozen arrays is a hundred arguments. Copying those took most
of the time of the smaller moves, and much of the time to compile them.
"""

import zlib
from typing import Any

from numba import types
from numba.extending import intrinsic, lower_getattr_generic, models, register_model


class _Reference(types.NamedTuple):
    """It has the fields of its target. Those that are named tuples are references too."""

    def __init__(self, target: Any) -> None:
        own = [_Reference(t) if isinstance(t, types.BaseNamedTuple) else t for t in target]
        super().__init__(own, target.instance_class)
        # The name is part of every function's symbol, so a long one is slow to compile.
        self.target, self.name = target, f"reference{zlib.crc32(target.name.encode())}"


register_model(_Reference)(models.OpaqueModel)


def _reference(typing_context: Any, value: Any) -> tuple:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        with builder.goto_entry_block():
            address = builder.alloca(arguments[0].type)
        builder.store(arguments[0], address)
        return builder.bitcast(address, context.get_value_type(signature.return_type))

    return _Reference(value)(value), generate


reference: Any = intrinsic(_reference)  # what it returns lasts until its caller ends


@lower_getattr_generic(_Reference)
def _field(context: Any, builder: Any, own: _Reference, address: Any, name: str) -> Any:
    whole = builder.bitcast(address, context.get_value_type(own.target).as_pointer())
    at = own.fields.index(name)
    field = builder.gep(whole, [context.get_constant(types.int32, each) for each in (0, at)], True)
    is_nested = isinstance(own[at], _Reference)
    return builder.bitcast(field, address.type) if is_nested else builder.load(field)
