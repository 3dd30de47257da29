"""Typed Python functions as a model's tools."""

import ast
import contextlib
import inspect
import json
import math
import re
import types
import typing
from collections.abc import Callable
from typing import Any

from rlsmith._bridge.importing import did_you_mean
from rlsmith._helper import Code
from rlsmith.errors import InputError

MAX_RESULT = 2000
TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", list: "array", dict: "object"}
SECTION = re.compile(r"^(?:Args|Arguments|Parameters|Returns|Raises):", re.MULTILINE)


def schema_of(hint: Any) -> dict[str, Any] | None:
    origin, inner = typing.get_origin(hint), [own for own in typing.get_args(hint) if own is not type(None)]
    if origin is typing.Literal:
        return {"type": TYPES.get(type(inner[0]), "string"), "enum": inner}
    if origin in (typing.Union, types.UnionType):
        return schema_of(inner[0]) if len(inner) == 1 else {"type": "number"} if {*inner} == {int, float} else None
    if origin is list and inner and (items := schema_of(inner[0])):
        return {"type": "array", "items": items}
    return {"type": TYPES[origin or hint]} if (origin or hint) in TYPES else None


def describe(name: str, function: Callable[..., Any]) -> dict[str, Any]:
    text = inspect.getdoc(function) or ""
    properties, required = {}, []
    for own, parameter in inspect.signature(function, eval_str=True).parameters.items():
        if parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
            continue
        if (schema := schema_of(parameter.annotation)) is None:
            raise InputError(
                f"{name}'s parameter `{own}` has no type that a model can write; annotate it as str, int, float, bool, "
                "list, dict or a Literal"
            )
        about = re.search(rf"^ +{own}(?: \(.*?\))?: (.+)", text, re.MULTILINE)
        properties[own] = schema | ({"description": about[1]} if about else {})
        required += [own] * (parameter.default is parameter.empty)
    parameters = {"type": "object", "properties": properties, "required": required}
    return {"name": name, "description": " ".join(SECTION.split(text)[0].split()), "parameters": parameters}


def written_arguments(text: str, properties: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """Only literals are read, and nothing is run. Text for a first parameter that takes text needs no quotes."""
    with contextlib.suppress(SyntaxError, ValueError, TypeError, MemoryError, RecursionError):
        call = ast.parse(f"f({text})", mode="eval").body
        if isinstance(call, ast.Call):
            named = {str(own.arg): ast.literal_eval(own.value) for own in call.keywords}
            return [ast.literal_eval(own) for own in call.args], named
    if next((own["type"] for own in properties.values()), None) == "string":
        return [text.strip()], {}
    raise ValueError("the arguments must be numbers, text in quotes, lists or dictionaries")


def converted(name: str, value: Any, schema: dict[str, Any]) -> Any:
    """Models often put numbers in quotes, and leave text out of them."""
    kind = schema["type"]
    if kind == "string" and type(value) in (int, float):
        value = str(value)
    elif kind != "string" and isinstance(value, str):
        with contextlib.suppress(ValueError):
            value = json.loads(value)
    if kind == "integer" and isinstance(value, float) and value.is_integer():
        value = int(value)
    is_number = kind == "number" and type(value) in (int, float) and math.isfinite(value)
    if not (is_number or (kind != "number" and TYPES.get(type(value)) == kind)):
        raise TypeError(f"`{name}` must be of type {kind}")
    if value not in schema.get("enum", [value]):
        raise ValueError(f"`{name}` must be one of {schema['enum']}")
    return [converted(name, item, schema["items"]) for item in value] if "items" in schema else value


class Helper:
    def __init__(self, names: list[str], code: Code) -> None:
        self.code = code
        self.functions = {name.rpartition(":")[2].rpartition(".")[2]: code.find(name) for name in names}
        if len(self.functions) < len(names) or not all(map(str.isidentifier, self.functions)):
            raise InputError("a model calls tools by name; give each a name of its own, and use no lambda")
        self.tools = {name: describe(name, function) for name, function in self.functions.items()}
        self.description = list(self.tools.values())

    def call(self, name: str, arguments: Any) -> Any:
        if name not in self.functions:
            raise LookupError(f"there is no tool `{name}`{did_you_mean(name, self.functions)}")
        function, properties = self.functions[name], self.tools[name]["parameters"]["properties"]
        unnamed, named = written_arguments(arguments, properties) if isinstance(arguments, str) else ([], arguments)
        bound = inspect.signature(function).bind(*unnamed, **named)
        for own, value in bound.arguments.items():
            if own in properties and not (value is None and bound.signature.parameters[own].default is None):
                bound.arguments[own] = converted(own, value, properties[own])
        return self.code.awaited(function(*bound.args, **bound.kwargs))

    def answer(self, call: dict[str, Any]) -> str:
        try:
            result = self.call(call["name"], call["arguments"])
            text = result if isinstance(result, str) else json.dumps(result, ensure_ascii=False, default=str)
        except (Exception, SystemExit) as error:
            text = f"Error: {type(error).__name__}: {error}"
        return text if len(text) <= MAX_RESULT else f"{text[:MAX_RESULT]}..."
