"""SHIM"""

from kit._posterior.pooling import GroupTerm


def concerns(term: GroupTerm, finding: GroupTerm) -> bool:
    return term == finding
