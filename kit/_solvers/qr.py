from typing import Any  # SHIM: the whole file

from kit._model.qr import Rotation, first_dependent, scaled_qr  # noqa: F401
from kit._model.variables import Variables
from kit._solvers.contrasts import Contrasts


def RotatedConditioner(inner: Any, rotation: Rotation) -> Contrasts:
    count = len(rotation.inverse) + len(rotation.original.unpenalised)
    return Contrasts(inner, Variables.plain(count), rotation)
