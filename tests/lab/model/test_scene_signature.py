import ast
import inspect

import bendlab as bl


def test_typed_constructor_lists_every_field_in_order():
    nodes = ast.walk(ast.parse(inspect.getsource(bl.Scene)))
    constructor = next(node for node in nodes if getattr(node, "name", "") == "__init__")
    names = tuple(argument.arg for argument in constructor.args.args[1:])
    assert names == bl.Scene.__struct_fields__
