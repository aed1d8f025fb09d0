"""Passing a named tuple between compiled functions by its address.

numba passes one by value, which for a dozen arrays is a hundred arguments. Copying those took most
of the time of the smaller moves, and much of the time to compile them.
"""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate
from numba.extending import infer_getattr, intrinsic, lower_getattr_generic, models, register_model


class _Reference(types.Type):
    def __init__(self, target: Any) -> None:
        self.target = target
        super().__init__(f"reference({target})")


register_model(_Reference)(models.OpaqueModel)


@intrinsic
def _reference(typing_context: Any, value: Any) -> tuple:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(cgutils.alloca_once_value(builder, arguments[0]), cgutils.voidptr_t)

    return _Reference(value)(value), generate


# What it returns has the tuple's fields, and lasts until the compiled function that called it ends.
reference: Any = _reference


@infer_getattr
class _Fields(AttributeTemplate):
    key = _Reference

    def generic_resolve(self, own: _Reference, name: str) -> Any:  # type: ignore[override]
        return own.target[own.target.fields.index(name)]


@lower_getattr_generic(_Reference)
def _field(context: Any, builder: Any, own: _Reference, address: Any, name: str) -> Any:
    address = builder.bitcast(address, context.get_value_type(own.target).as_pointer())
    return builder.load(cgutils.gep_inbounds(builder, address, 0, own.target.fields.index(name)))
