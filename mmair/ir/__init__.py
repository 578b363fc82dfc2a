"""A small SSA IR in the style of pliron. It knows nothing of GPUs."""

from mmair.ir.core import Block, Comments, Literal, Operation, Region, Symbol, Value, literal
from mmair.ir.declare import (
    attribute,
    flag,
    immediate,
    modifier,
    operand,
    operands,
    option,
    parsed_modifier,
    region,
    result,
    results,
)
from mmair.ir.inserter import Inserter, plain_type
from mmair.ir.interfaces import (
    Branch,
    Convergent,
    Exit,
    Isolated,
    Named,
    Pure,
    Removable,
    SameOperandTypes,
    SymbolTable,
    Terminator,
    Unordered,
)
from mmair.ir.pass_manager import Pass, PassManager
from mmair.ir.registry import OPS, TYPES, Dialect, parse_mnemonic, parse_type
from mmair.ir.rewriter import Pattern, Rewriter, replace, splice
from mmair.ir.structure import clone, structurally_equal
from mmair.ir.types import FIRST_CLASS, Constraint, Number, Type
from mmair.ir.verifier import verify

__all__ = [
    "FIRST_CLASS",
    "OPS",
    "TYPES",
    "Block",
    "Branch",
    "Comments",
    "Constraint",
    "Convergent",
    "Dialect",
    "Exit",
    "Inserter",
    "Isolated",
    "Literal",
    "Named",
    "Number",
    "Operation",
    "Pass",
    "PassManager",
    "Pattern",
    "Pure",
    "Region",
    "Removable",
    "Rewriter",
    "SameOperandTypes",
    "Symbol",
    "SymbolTable",
    "Terminator",
    "Type",
    "Unordered",
    "Value",
    "attribute",
    "clone",
    "flag",
    "immediate",
    "literal",
    "modifier",
    "operand",
    "operands",
    "option",
    "parse_mnemonic",
    "parse_type",
    "parsed_modifier",
    "plain_type",
    "region",
    "replace",
    "result",
    "results",
    "splice",
    "structurally_equal",
    "verify",
]
