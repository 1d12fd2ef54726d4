"""Write the page's TypeScript types from the Python structs, which own the wire."""

import json
import types
import typing
from collections import abc
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints

import msgspec
import numpy as np

from bendlab.lab.model.scene import LIGHT_FIELDS
from bendlab.lab.session import protocol
from bendlab.lab.views.base import Action
from bendlab.lab.views.editing import FIELDS
from bendlab.lab.views.registry import VIEWS

PRIMITIVE_TYPES = {
    Any: "unknown",
    bool: "boolean",
    bytes: "Uint8Array<ArrayBuffer>",
    float: "number",
    int: "number",
    str: "string",
    type(None): "null",
}

structs_by_name: dict[str, type] = {}
declarations: list[str] = []


def to_typescript(annotation: Any) -> str:
    """Return the TypeScript type for `annotation`, and declare the structs that it uses."""
    origin = get_origin(annotation)
    args = get_args(annotation)
    if origin is Annotated:
        return to_typescript(args[0])
    if origin is Literal:
        return " | ".join(map(json.dumps, args))
    if origin in (types.UnionType, typing.Union):
        return " | ".join(map(to_typescript, args))
    if origin is np.ndarray or getattr(origin, "__name__", "") == "NDArray":
        scalar = get_args(args[1])[0] if origin is np.ndarray else args[0]
        dtype = np.dtype(scalar).name
        if dtype not in protocol.ARRAY_TYPES:
            raise TypeError(f"Arrays of dtype {dtype} are not in ARRAY_TYPES.")
        return f"{dtype.capitalize()}Array"
    if origin in (list, abc.Sequence) or (origin is tuple and args[-1] is ...):
        return f"({to_typescript(args[0])})[]"
    if origin is tuple:
        return f"[{', '.join(map(to_typescript, args))}]"
    if origin in (dict, abc.Mapping):
        return f"Record<string, {to_typescript(args[1])}>"
    if annotation in PRIMITIVE_TYPES:
        return PRIMITIVE_TYPES[annotation]
    if issubclass(annotation, tuple):
        hints = get_type_hints(annotation)
        elements = [f"{name}: {to_typescript(hint)}" for name, hint in hints.items()]
        return f"[{', '.join(elements)}]"
    return declare_struct(annotation)


def declare_struct(struct: type[msgspec.Struct]) -> str:
    """Declare an interface for `struct` if there is none yet, and return its name."""
    name = struct.__name__
    config = struct.__struct_config__
    if structs_by_name.get(name) is struct:
        return name
    if structs_by_name.setdefault(name, struct) is not struct:
        raise TypeError(f"Duplicate struct name {name}: {structs_by_name[name]} and {struct}.")
    optional = config.omit_defaults or issubclass(struct, (Action, protocol.Request))
    members = {} if config.tag is None else {"type": json.dumps(config.tag)}
    for field in msgspec.structs.fields(struct):
        suffix = "?" if optional and not field.required else ""
        members[field.name + suffix] = to_typescript(field.type)
    add_interface(name, members)
    return name


def add_interface(name: str, members: dict[str, str]) -> None:
    """Declare the interface `name`. `members` maps property names to TypeScript types."""
    body = "".join(f"  {key}: {annotation};\n" for key, annotation in members.items())
    declarations.append(f"export interface {name} {{\n{body}}}")


def main() -> None:
    """Write src/generated/wire.ts."""
    declare_struct(protocol.Request)
    declare_struct(protocol.Reply)
    declarations.append(f"export type Action = {to_typescript(protocol.get_action_union())};")
    readable = {name: field for name, field in FIELDS.items() if field.get}
    add_interface(
        "Settings",
        {
            n: to_typescript(f.value_type) + ("" if n in LIGHT_FIELDS else " | null")
            for n, f in readable.items()
        },
    )
    add_interface("Frames", {name: to_typescript(view.frame_type) for name, view in VIEWS.items()})
    probes = {n: get_type_hints(view.probe)["return"] for n, view in VIEWS.items() if view.probe}
    add_interface(
        "Probes", {name: to_typescript(annotation) for name, annotation in probes.items()}
    )
    declarations.append(f"export type Field = {' | '.join(map(json.dumps, FIELDS))};")
    output_path = Path(__file__).with_name("src") / "generated" / "wire.ts"
    output_path.parent.mkdir(exist_ok=True)
    output_path.write_text(
        "// Written by web/wire_types.py.\n\n" + "\n\n".join(declarations) + "\n"
    )


if __name__ == "__main__":
    main()
