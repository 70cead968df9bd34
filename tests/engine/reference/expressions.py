"""An expression's value on one host."""

import ast
import operator
from functools import cache

OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}


class Label(str):
    """Text that turns into a number when it meets one."""


@cache
def tree(text):
    return ast.parse(text.strip(), mode="eval").body


def is_test(text):
    node = tree(text)
    return isinstance(node, ast.Compare | ast.BoolOp) or isinstance(getattr(node, "op", None), ast.Not)


def evaluate(text, world, host):
    """None if any part is missing or cannot be computed."""
    try:
        return _value(tree(text), world, host)
    except (LookupError, ArithmeticError, TypeError, ValueError):
        return None


def rank_value(text, world, host):
    """A list of numbers, or None."""
    value = evaluate(text, world, host)
    try:
        return [_number(item) for item in (value if isinstance(value, list) else [value])]
    except (TypeError, ValueError):
        return None


def _value(node, world, host):
    def of(part):
        return _value(part, world, host)

    match node:
        case ast.Constant(value):
            return value
        case ast.List(items) | ast.Tuple(items):
            return [of(item) for item in items]
        case ast.Attribute(whole, name):
            return of(whole)[name]
        case ast.Subscript(whole, index):
            return of(whole)[of(index)]
        case ast.UnaryOp(ast.Not(), operand):
            return not of(operand)
        case ast.UnaryOp(ast.USub(), operand):
            return -_number(of(operand))
        case ast.BinOp(left, op, right):
            return OPERATORS[type(op)](_number(of(left)), _number(of(right)))
        case ast.BoolOp(op, parts):
            values = [of(part) for part in parts]  # no short cut: a missing part spoils the whole
            return all(values) if isinstance(op, ast.And) else any(values)
        case ast.Compare(left, ops, rest):
            values = [of(part) for part in (left, *rest)]
            outcomes = list(map(_compare, values, ops, values[1:]))
            return all(outcomes)
        case ast.Call(ast.Name("label"), [ast.Constant(key)]):
            return Label(host.labels[key])
        case ast.Call(ast.Name("free" | "used" as name), [ast.Constant(resource)]):
            return getattr(world, name)(host, resource) / 1000
        case ast.Call(ast.Name("total"), [ast.Constant(resource)]):
            return host.total(resource) / 1000
        case ast.Call():
            return {ast.dump(tree(call)): value for call, value in host.metrics.items()}[ast.dump(node)]
    raise NotImplementedError(ast.dump(node))


def _number(value):
    if not isinstance(value, int | float | Label):
        raise TypeError(value)
    return float(value)


def _compare(left, op, right):
    if isinstance(op, ast.In | ast.NotIn):
        found = left in right if isinstance(right, str) else any(_compare(left, ast.Eq(), item) for item in right)
        return found == isinstance(op, ast.In)
    if isinstance(left, int | float) or isinstance(right, int | float):
        left, right = _number(left), _number(right)
    return OPERATORS[type(op)](left, right)
