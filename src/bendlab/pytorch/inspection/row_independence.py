"""Proves from a model's code that it is stateless, and computes each row of a matrix separately."""

import dis
import re
from itertools import pairwise
from types import FunctionType

import torch
from torch import nn

from bendlab.pytorch.inspection import operations
from bendlab.pytorch.inspection.batch_norms import has_initial_statistics

_ROW_WISE_CLASSES = frozenset(
    {
        nn.Sequential, nn.Linear, nn.Identity, nn.Dropout, nn.ReLU, nn.ReLU6, nn.LeakyReLU, nn.ELU,
        nn.SELU, nn.CELU, nn.GELU, nn.SiLU, nn.Mish, nn.Softplus, nn.Sigmoid, nn.Tanh,
        nn.Hardtanh, nn.Hardsigmoid, nn.Hardswish, nn.ModuleList,
    }
)  # fmt: skip
"""In eval mode these have no state, and compute each row of a matrix from that row alone."""
_ROW_WISE_FUNCTIONS = operations.ACTIVATIONS - {"rrelu"} | {"sin", "cos"}
_ROW_WISE_OPERATORS = frozenset({"+", "-", "*", "/", "**"})
_INERT_OPCODE_PREFIXES = (
    "RESUME", "NOP", "NOT_TAKEN", "LOAD_FAST", "STORE_FAST", "LOAD_CONST", "LOAD_SMALL_INT",
    "CALL", "POP_TOP", "POP_ITER", "FOR_ITER", "END_FOR", "JUMP_BACKWARD", "RETURN",
)  # fmt: skip
_ROW_WISE_CALL_PATTERN = re.compile(
    r"""
    (?: var:(?P<x>\w+); attr:(?:view|reshape);
        (?: const:-1;
          | global:len; var:(?P=x); CALL;
          | var:(?P=x); attr:size; const:0; CALL;
          | var:(?P=x); attr:shape; const:0; BINARY_OP:\[\];
        ) const:-?\d+;
      | attr:(?:flatten|softmax|log_softmax); (?:var:\w+;)? const:-?1;
        (?: const:\('(?:start_)?dim',\); )?
    ) CALL(?:_KW)?;
    """,
    re.VERBOSE,
)
"""Calls that are row-wise only with these arguments, in the tokens of `_format_instruction`."""


def is_row_wise(model: nn.Module) -> bool:
    """Return whether `model` computes each row separately, if every result has the input's rows.

    Args:
        model: The model, in eval mode and before any of Bendlab's hooks is installed.
    """
    return all(map(_is_row_wise_module, model.modules())) and not _has_global_hooks()


def _is_row_wise_module(module: nn.Module) -> bool:
    cls = type(module)
    if module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module):
        return False
    if module._backward_hooks or module._backward_pre_hooks:
        return False
    if cls is nn.LayerNorm or cls is nn.RMSNorm:
        return len(vars(module)["normalized_shape"]) == 1
    if cls is nn.Flatten:
        return bool(vars(module)["start_dim"] == 1)
    if cls is nn.Softmax or cls is nn.LogSoftmax:
        return module.dim in (1, -1)
    if cls is nn.BatchNorm1d:
        return module.running_mean is not None and not has_initial_statistics(module)
    is_plain_subclass = cls.__bases__ == (nn.Module,) and "__call__" not in vars(cls)
    return cls in _ROW_WISE_CLASSES or (is_plain_subclass and _has_row_wise_forward(module))


def _has_row_wise_forward(module: nn.Module) -> bool:
    """Whether `forward` only applies submodules, activations and arithmetic, with no branch.

    A trace cannot show that, since Python state may change the next pass. So this reads the
    bytecode, and any instruction that it does not know rules the module out.
    """
    forward = type(module).forward
    if type(forward) is not FunctionType or forward.__defaults__ or forward.__kwdefaults__:
        return False
    self_name = forward.__code__.co_varnames[0]
    instructions = [item for item in dis.get_instructions(forward) if item.opname != "PUSH_NULL"]
    matched_indices = set() if "len" in forward.__globals__ else _match_row_wise_calls(instructions)
    for index, (previous, instruction) in enumerate(pairwise(instructions), 1):
        if index in matched_indices:
            continue
        match instruction.opname:
            case "LOAD_ATTR":
                is_own = _format_instruction(previous) == f"var:{self_name}"
                names = module._modules if is_own else _ROW_WISE_FUNCTIONS
                is_allowed = instruction.argval in names
            case "LOAD_GLOBAL":
                value = forward.__globals__.get(instruction.argval)
                is_allowed = value is torch or value is nn.functional
            case "BINARY_OP":
                is_allowed = instruction.argrepr in _ROW_WISE_OPERATORS
            case "GET_ITER":  # A loop over a tensor would visit its rows.
                is_allowed = previous.opname == "LOAD_ATTR" and previous.argval in module._modules
            case opname:
                is_allowed = opname.startswith(_INERT_OPCODE_PREFIXES)
        if not is_allowed:
            return False
    return True


def _match_row_wise_calls(instructions: list[dis.Instruction]) -> set[int]:
    """Return the indices of the instructions that `_ROW_WISE_CALL_PATTERN` matches."""
    text = "".join(f"{_format_instruction(instruction)};" for instruction in instructions)
    indices: set[int] = set()
    for match in _ROW_WISE_CALL_PATTERN.finditer(text):
        indices.update(range(text.count(";", 0, match.start()), text.count(";", 0, match.end())))
    return indices


def _format_instruction(instruction: dis.Instruction) -> str:
    """Return a token for `instruction`. Of two variables that it loads, the top one is named."""
    value = instruction.argval
    match instruction.opname:
        case opname if "LOAD_FAST" in opname:
            return f"var:{value[-1] if isinstance(value, tuple) else value}"
        case "LOAD_ATTR":
            return f"attr:{value}"
        case "LOAD_GLOBAL":
            return f"global:{value}"
        case "LOAD_CONST" | "LOAD_SMALL_INT" | "LOAD_COMMON_CONSTANT":
            return f"const:{instruction.argrepr or value}".replace(";", "")
        case "BINARY_OP":
            return f"BINARY_OP:{instruction.argrepr}"
        case opname:
            return opname


def _has_global_hooks() -> bool:
    tables = torch.nn.modules.module
    return bool(tables._has_any_global_hook())  # type: ignore[no-untyped-call]
