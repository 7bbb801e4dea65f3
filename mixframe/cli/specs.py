"""Plugins as they are typed: ``student`` or ``student(dof=4, covariance=diag)``. The text is parsed, never run."""

import ast
import dataclasses
from typing import Any

from mixframe.plugin.registry import lookup

_WORDS = {"true": True, "false": False, "none": None, "inf": float("inf")}


def plugin(kind: str, text: str) -> Any:
    """The plugin of this kind that the text describes."""
    name, bracket, rest = text.strip().partition("(")
    try:
        call = ast.parse(f"plugin{bracket}{rest}" if bracket else "plugin()", mode="eval").body
    except SyntaxError:
        call = None
    if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Name)):
        raise ValueError(f"cannot read the {kind} {text!r}; write NAME or 'NAME(OPTION=VALUE, ...)'")
    return _built(kind, name.strip(), call)


def _built(kind: str, name: str, call: ast.Call) -> Any:
    cls = lookup(kind, name)
    known = [field.name for field in dataclasses.fields(cls) if field.compare and field.init]
    options = {str(keyword.arg): _value(kind, keyword.value) for keyword in call.keywords}
    if unknown := [option for option in options if option not in known]:
        raise ValueError(f"the {name} {kind} has no option {unknown[0]!r}; it has {', '.join(known) or 'none'}")
    try:
        return cls(*(_value(kind, node) for node in call.args), **options)
    except TypeError as error:
        raise ValueError(f"cannot make the {name} {kind}: {error}") from None


def _value(kind: str, node: ast.expr) -> Any:
    """A bare word is text, and a call is another plugin of the same kind."""
    match node:
        case ast.Name(id=word):
            return _WORDS.get(word, word)
        case ast.Tuple(elts=items) | ast.List(elts=items):
            return tuple(_value(kind, item) for item in items)
        case ast.Call(func=ast.Name(id=name)):
            return _built(kind, name, node)
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError):
        raise ValueError(
            f"cannot read the value {ast.unparse(node)}; give a number, a word, a list or a plugin"
        ) from None
