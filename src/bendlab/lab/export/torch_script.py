"""Generation of a standalone PyTorch script for a network.

No text of the user's reaches the script. Formulas are regenerated from their graphs, which hold
only numbers and known operations.
"""

import base64
import math
import textwrap
from collections import Counter

from bendlab.engine.formulas.expression import ZERO, Node, sort_topologically
from bendlab.engine.formulas.formula import Formula
from bendlab.engine.network import Network
from bendlab.engine.types import Array, Indices
from bendlab.lab.export.module_spec import ModuleSpec, build_module_spec

MAX_INLINE_SIZE = 4096
"""Larger arrays are packed as base64, since Python is slow to compile long lists."""
_MAX_EXPRESSION_LENGTH = 60

type _Classes = dict[object, tuple[str, str]]
"""The name and source of each class that the script defines."""

_CLASS_SOURCES = {
    "Residual": """class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)
""",
    "Parallel": """class Parallel(nn.Sequential):
    def forward(self, x):
        return sum(branch(x) for branch in self)
""",
    "FlatConv": """class FlatConv(nn.Module):
    def __init__(self, conv, input_shape):
        super().__init__()
        self.conv = conv
        self.input_shape = input_shape

    def forward(self, x):
        return self.conv(x.reshape(-1, *self.input_shape)).reshape(*x.shape[:-1], -1)
""",
    "Sparse": """class Sparse(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.register_buffer("indices", torch.zeros(shape, dtype=torch.long))
        self.register_buffer("weight", torch.zeros(shape))
        self.register_buffer("bias", torch.zeros(shape[0]))

    def forward(self, x):
        return (x[..., self.indices] * self.weight).sum(-1) + self.bias
""",
    "MaxPool": """class MaxPool(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.register_buffer("indices", torch.zeros(shape, dtype=torch.long))

    def forward(self, x):
        return x[..., self.indices].max(-1).values
""",
    "Gated": """class Gated(nn.Module):
    def __init__(self, gate, activation, content):
        super().__init__()
        self.gate = gate
        self.activation = activation
        self.content = content

    def forward(self, x):
        return self.activation(self.gate(x)) * self.content(x)
""",
    "Shift": """class Shift(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, x):
        return x + self.bias
""",
}
_UNPACK_SOURCE = """def unpack(shape, text):
    return torch.frombuffer(bytearray(base64.b64decode(text)), dtype=torch.float64).reshape(shape)
"""
_TENSOR_SOURCE = """def tensor(values):
    return torch.tensor(values, dtype=torch.float64)
"""
_OPERATORS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "power": "**"}


def generate_torch_script(network: Network, point: tuple[float, float] = (1.5, 0.5)) -> str:
    """Generate a script that defines the network as `model`.

    Args:
        network: The network.
        point: The input at which the script prints the output and the Jacobian.

    Returns:
        Python source that needs only PyTorch.
    """
    tree = build_module_spec(network.layers)
    classes: _Classes = {}
    model = _format_module(tree, classes)
    state = tree.get_state_dict()
    imports = "import torch\nfrom torch import nn\n"
    functions = [_TENSOR_SOURCE]
    if any(array.size > MAX_INLINE_SIZE for array in state.values()):
        imports = f"import base64\n\n{imports}"
        functions.append(_UNPACK_SOURCE)
    weights = "".join(f'    "{name}": {_format_array(array)},\n' for name, array in state.items())
    sections = [
        f'"""A network from Bendlab. It needs only PyTorch."""\n\n{imports}',
        *(source for _, source in classes.values()),
        *functions,
        f"model = {model}.double()\n\nmodel.load_state_dict({{\n{weights}}})\n\n"
        'if __name__ == "__main__":\n'
        f"    v = tensor([{_format_number(point[0])}, {_format_number(point[1])}])\n"
        "    print(model)\n"
        '    print("v:", v.tolist())\n'
        '    print("Image of v:", model(v).tolist())\n'
        '    print("Jacobian at v:", torch.autograd.functional.jacobian(model, v).tolist())\n',
    ]
    return "\n\n".join(sections)


def _format_module(module: ModuleSpec, classes: _Classes) -> str:
    """Return the expression that constructs `module`, and add the classes that it needs."""
    name = f"nn.{module.kind}"
    if module.kind in _CLASS_SOURCES:
        name = classes.setdefault(module.kind, (module.kind, _CLASS_SOURCES[module.kind]))[0]
    elif module.formulas:
        key = (module.kind, *(formula.root for formula in module.formulas))
        if key not in classes:
            count = sum(known.startswith(module.kind) for known, _ in classes.values())
            name = f"{module.kind}{count + 1 if count else ''}"
            classes[key] = name, _format_formula_class(name, module.formulas)
        name = classes[key][0]
    options = [f"{key}={value!r}" for key, value in module.options]
    if not module.children:
        return f"{name}({', '.join(options)})"
    rows = ""
    for child_name, child in module.children:
        keyword = "" if child_name.isdigit() else f"{child_name}="
        rows += f"{keyword}{_format_module(child, classes)},\n"
    rows += "".join(f"{option},\n" for option in options)
    return f"{name}(\n{textwrap.indent(rows, '    ')})"


def _format_formula_class(name: str, formulas: tuple[Formula, ...]) -> str:
    variable = formulas[0].variables[0]
    is_activation = variable == "z"
    roots = [formula.root for formula in formulas]
    nodes = sort_topologically(roots)
    use_counts = Counter([*roots, *(arg for node in nodes for arg in node.args)])
    lines = [] if is_activation else ["x, y = points.unbind(-1)"]
    texts: dict[Node, str] = {}
    temporary_count = 0
    for node in nodes:
        text = _format_operation(node, texts, variable)
        # Naming long subexpressions also keeps parentheses within Python's nesting limit.
        needs_name = use_counts[node] > 1 or len(text) > _MAX_EXPRESSION_LENGTH
        is_only_result = roots == [node]
        if node.args and needs_name and not is_only_result:
            temporary_count += 1
            lines.append(f"t{temporary_count} = {text}")
            text = f"t{temporary_count}"
        texts[node] = text
    results = [
        f"torch.full_like({variable}, {texts[root]})" if root.is_constant else texts[root]
        for root in roots
    ]
    result = results[0] if is_activation else f"torch.stack([{', '.join(results)}], dim=-1)"
    body = textwrap.indent("\n".join([*lines, f"return {result}"]), " " * 8)
    argument = "z" if is_activation else "points"
    return f"class {name}(nn.Module):\n    def forward(self, {argument}):\n{body}\n"


def _format_operation(node: Node, texts: dict[Node, str], variable: str) -> str:
    if not node.args:
        return _format_number(node.number) if node.is_constant else node.name
    args = [texts[arg] for arg in node.args]
    if node.op in _OPERATORS or node.op == "negative":
        args = [f"({text})" if _needs_parentheses(text) else text for text in args]
        return f"-{args[0]}" if node.op == "negative" else f" {_OPERATORS[node.op]} ".join(args)
    if node.op == "softplus":
        return f"nn.functional.softplus({args[0]}, threshold=40)"
    if node.op == "max" and ZERO in node.args:
        operand = args[1] if node.args[0] is ZERO else args[0]
        return f"torch.relu({operand})"
    if node.op in ("max", "min"):
        left, right = (
            f"{variable}.new_tensor({text})" if arg.is_constant else text
            for arg, text in zip(node.args, args, strict=True)
        )
        return f"torch.{node.op}imum({left}, {right})"
    return f"torch.{node.op}({args[0]})"


def _needs_parentheses(text: str) -> bool:
    depth = 0
    for character in text:
        if character == "(":
            depth += 1
        elif character == ")":
            depth -= 1
        elif character == " " and not depth:
            return True
    return text.startswith("-")


def _format_number(number: float) -> str:
    return repr(float(number)) if math.isfinite(number) else f'float("{float(number)}")'


def _format_array(array: Array | Indices) -> str:
    if array.size > MAX_INLINE_SIZE:
        text = base64.b64encode(array.astype("<f8", copy=False).tobytes()).decode()
        return f'unpack({array.shape}, "{text}")'
    if array.ndim == 1 or len(array) <= 2:
        return f"tensor({array.tolist()})"
    return "tensor([\n" + "".join(f"        {row},\n" for row in array.tolist()) + "    ])"
