"""Reads a formula's statements into values, and refuses all that is outside the language."""

import ast
import dataclasses
import math
import sys
from typing import Any, NamedTuple

import numpy as np

from hpcwino.algorithms.plan import OUTPUT
from hpcwino.formula.functions import FUNCTIONS, MASK_STEPS, STATISTICS, STEP_FUNCTIONS, arguments_of
from hpcwino.formula.text import Place, Text, nearest
from hpcwino.formula.values import (
    SOURCE,
    Called,
    Expression,
    Filtered,
    Input,
    Names,
    OverChannels,
    Stacked,
    Stepped,
    Summary,
    Value,
)
from hpcwino.planning.steps import STEPS

MAX_VALUES = 2000
MAX_KERNELS_IN_A_ROW = 32
MAX_LISTED = 4096  # numbers in a tuple, however it is nested
CONSTANTS = {"nan": math.nan, "inf": math.inf, "pi": math.pi}
OPERATORS = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div", ast.Pow: "pow"}
LOGIC = {ast.BitAnd: "and", ast.BitOr: "or"}
COMPARISONS = {
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
}
ADVICE = {
    ast.BoolOp: "Join comparisons with & and |, as in (x > 0) & (x < 1).",
    ast.IfExp: "Use where(condition, a, b).",
    ast.Subscript: "Take a channel with channel(a, i), and slice a source in its address, as in 'in.h5:/data[10:]'.",
    ast.Attribute: "Functions have no prefix: write log(x), not np.log(x), and mean(x), not x.mean().",
    ast.Dict: "A dict can only be the last statement.",
    ast.BinOp: "The operators are + - * / ** & and |.",
    ast.UnaryOp: "The opposite of a comparison is ~(x > 0).",
    ast.Compare: "The comparisons are < <= > >= == and !=; for NaN there is isnan(a).",
}


class Outputs(NamedTuple):
    """Of an operation that has several."""

    by_name: dict[str, Value]


class Term(NamedTuple):
    """What a part of the text stands for: a Value, Outputs, a number, a string, None, or a tuple of constants."""

    meaning: Any
    place: Place


def read(text: Text, names: Names) -> Expression:
    return _Reader(text, names).expression()


class _Reader:
    def __init__(self, text: Text, names: Names) -> None:
        self._text, self._names = text, names
        self._variables: dict[str, Any] = {}
        self._values: dict[Any, Value] = {}
        self._masks: set[Value] = set()
        self._kernels_before: dict[Value, int] = {}
        self._used: set[str] = set()
        self._weights: set[str] = set()

    def expression(self) -> Expression:
        *assignments, last = self._text.statements
        for statement in assignments:
            self._assign(statement)
        if not isinstance(last, ast.Expr):
            self._assign(last)
            raise self._refusal(last, "the last statement must be the result, as in 'a = x + 1; a * a'.")
        if isinstance(last.value, ast.Dict):
            results, is_dict = self._results(last.value), True
        elif is_dict := isinstance((term := self._term(last.value)).meaning, Outputs):
            results = term.meaning.by_name
        else:
            results = {OUTPUT: self._array(term, "the result")}
        wanted = set(results.values())
        for value in reversed(self._values.values()):
            wanted.update(value.sources if value in wanted else ())
        values = [value for value in self._values.values() if value in wanted]
        return Expression(values, results, is_dict, self._used, self._weights)

    def _assign(self, statement: ast.stmt) -> None:
        match statement:
            case ast.Assign(targets=[ast.Name(id=name)]):
                self._variables[name] = self._term(statement.value).meaning
            case ast.Assign(targets=[ast.Tuple(elts=targets)]) if all(isinstance(each, ast.Name) for each in targets):
                if isinstance(statement.value, ast.Tuple):
                    parts = [self._term(each).meaning for each in statement.value.elts]
                elif isinstance(whole := self._term(statement.value).meaning, Outputs):
                    parts = list(whole.by_name.values())
                else:
                    parts = list(whole) if isinstance(whole, tuple) else [whole]
                if len(parts) != len(targets):
                    raise self._refusal(statement, f"there are {len(targets)} names for {len(parts)} values.")
                self._variables.update(zip(map(ast.unparse, targets), parts, strict=True))
            case _:
                raise self._refusal(statement, "a statement before the last can only name a value, as in 'a = x + 1'.")

    def _results(self, node: ast.Dict) -> dict[str, Value]:
        results: dict[str, Value] = {}
        for key, entry in zip(node.keys, node.values, strict=True):
            name = key and self._term(key).meaning
            if not isinstance(name, str) or not name.strip(". ") or not name.isprintable() or "/" in name:
                raise self._refusal(key or entry, "a key names a dataset, so it must be a string without a slash.")
            if name in results:
                raise self._refusal(key or entry, f"there are two results named {name!r}.")
            results[name] = self._array(self._term(entry), "a result")
        if not results:
            raise self._refusal(node, "the dict of results is empty.")
        return results

    def _term(self, node: ast.expr) -> Term:
        place = self._text.place(node)
        meaning: Any = None
        match node:
            case ast.Constant(value=bool() | str() | None):
                meaning = node.value
            case ast.Constant(value=int(given) | float(given)):
                meaning = float(given) if given <= sys.float_info.max else math.inf
            case ast.Name():
                meaning = self._named(node.id, place)
            case ast.Tuple() | ast.List():
                meaning = self._listed(list(map(self._term, node.elts)), place)
            case ast.UnaryOp(op=ast.USub() | ast.UAdd()):
                operand = self._operand(self._term(node.operand))
                meaning = self._step("mul", place, operand, -1.0) if isinstance(node.op, ast.USub) else operand
            case ast.UnaryOp(op=ast.Invert()):
                meaning = self._step("not", place, self._mask(self._term(node.operand)))
            case ast.BinOp() if type(node.op) in OPERATORS:
                operands = self._operand(self._term(node.left)), self._operand(self._term(node.right))
                meaning = self._step(OPERATORS[type(node.op)], place, *operands)
            case ast.BinOp() if type(node.op) in LOGIC:
                masks = self._mask(self._term(node.left)), self._mask(self._term(node.right))
                meaning = self._step(LOGIC[type(node.op)], place, *masks)
            case ast.Compare() if all(type(each) in COMPARISONS for each in node.ops):
                sides = [self._operand(self._term(each)) for each in (node.left, *node.comparators)]
                for number, each in enumerate(node.ops):
                    holds = self._step(COMPARISONS[type(each)], place, *sides[number : number + 2])
                    meaning = self._step("and", place, meaning, holds) if number else holds
            case ast.Call(func=ast.Name(id=name)):
                meaning = self._call(name, node, place)
            case _:
                node = node.func if isinstance(node, ast.Call) else node
                raise self._refusal(node, f"a formula cannot have this. {ADVICE.get(type(node), '')}".strip())
        return Term(meaning, place)

    def _named(self, name: str, place: Place) -> Any:
        numbers, data, operations = self._names
        if name in self._variables:
            return self._variables[name]
        self._used.add(name)
        if name == SOURCE or name in data:
            return self._value(Input(place, (), name))
        if name in numbers or name in CONSTANTS:
            return {**CONSTANTS, **numbers}[name]
        if name in operations or name in FUNCTIONS:
            raise place.refusal(f"{name} is a function. Call it, as in {name}(x).")
        known = nearest(name, [SOURCE, *self._variables, *numbers, *data, *CONSTANTS])
        raise place.refusal(f"unknown name {name!r}. {known} To add it, use --with {name}=... ({name}= in Python).")

    def _listed(self, terms: list[Term], place: Place) -> tuple[Any, ...]:
        for term in terms:
            if isinstance(term.meaning, Value | Outputs):
                raise term.place.refusal("a tuple holds only constants. For several results, use stack() or a dict.")
        level = listed = tuple(term.meaning for term in terms)
        for _ in range(3):
            level = tuple(inner for each in level for inner in (each if isinstance(each, tuple) else [each]))
            if len(level) > MAX_LISTED:
                raise place.refusal(f"the limit for a tuple is {MAX_LISTED:,} numbers. Name a larger kernel.")
        if not listed or any(isinstance(each, tuple) for each in level):
            raise place.refusal("a tuple cannot be empty, or nested more than four deep.")
        return listed

    def _call(self, name: str, node: ast.Call, place: Place) -> Any:
        if name not in self._names.operations and name not in FUNCTIONS:
            if name in (SOURCE, *self._variables, *self._names.numbers, *self._names.data):
                raise self._refusal(node.func, f"{name} is not a function, a bank, a model or an operation.")
            known = nearest(name, [*FUNCTIONS, *self._names.operations])
            raise self._refusal(node.func, f"unknown function {name!r}. {known}")
        if name in self._names.operations:
            self._used.add(name)
            source = self._array(self._term(arguments_of(name, "a", node, self._text)["a"]), name)
            outputs = {each: self._value(Called(place, (source,), name, each)) for each in self._names.operations[name]}
            return Outputs(outputs) if len(outputs) > 1 else next(iter(outputs.values()))
        terms = {key: self._term(each) for key, each in arguments_of(name, FUNCTIONS[name], node, self._text).items()}
        if name in STEP_FUNCTIONS:
            return self._step(STEP_FUNCTIONS[name], place, *map(self._operand, terms.values()))
        if name == "clip":
            clipped = self._operand(terms.pop("a"))
            for key, term in terms.items():
                if term.meaning is not None:
                    clipped = self._step("maximum" if key == "min" else "minimum", place, clipped, self._operand(term))
            return clipped
        if name == "stack":
            return self._value(Stacked(place, tuple(self._array(term, name) for term in terms.values())))
        source = self._array(terms.pop("a"), name)
        if name in STATISTICS:
            return self._statistic(name, place, source, terms)
        if name in ("softmax", "argmax", "channel"):
            number = self._constant(terms["i"]) if terms else None
            if terms and type(number) is not int:
                raise terms["i"].place.refusal("the number of a channel must be whole.")
            return self._value(OverChannels(place, (source,), name, number))
        return self._filtered(name, place, source, terms)

    def _statistic(self, kind: str, place: Place, source: Value, terms: dict[str, Term]) -> Value:
        percent = letters = None
        if "q" in terms:
            percent = terms["q"].meaning
            if type(percent) is not float or not 0 <= percent <= 100:
                raise terms["q"].place.refusal("a percentile needs one number from 0 to 100.")
        if "axis" in terms and (axis := terms["axis"].meaning) is not None:
            words = axis if isinstance(axis, tuple) else (axis,)
            if not all(isinstance(word, str) and word and set(word) <= set("nczyx") for word in words):
                pair = f" For the {kind}imum of two values, use {kind}imum(a, b)." * (kind in ("min", "max"))
                raise terms["axis"].place.refusal(f'axis has letters from n, c, z, y and x, as in axis="yx".{pair}')
            letters = "".join(letter for letter in "nczyx" if letter in "".join(words))
        if letters == "c":
            return self._value(OverChannels(place, (source,), kind, percent))
        if not isinstance(source, Input):
            raise place.refusal(
                f'{kind} takes a computed value only with axis="c". Over other axes it takes an input, such as x: '
                "write the value to a file first."
            )
        return self._value(Summary(place, (), source.name, kind, letters, percent))

    def _filtered(self, kind: str, place: Place, source: Value, terms: dict[str, Term]) -> Value:
        argument: Any = None
        if kind != "laplace":
            term = terms.pop(next(iter(terms)))
            if kind == "convolve" and isinstance(term.meaning, Input) and term.meaning.name != SOURCE:
                argument = term.meaning.name
                if not isinstance(self._names.data[argument], np.ndarray):
                    raise term.place.refusal(f"give a kernel from a file by its own name, {argument}.")
                self._weights.add(argument)
            elif kind == "convolve" and not isinstance(term.meaning, tuple):
                raise term.place.refusal("a kernel is a named array, or numbers such as [[1, 2], [3, 4]].")
            else:
                argument = self._constant(term)
        options = tuple((key, self._constant(term)) for key, term in sorted(terms.items()))
        return self._value(Filtered(place, (source,), kind, argument, options))

    def _step(self, step: str, place: Place, *operands: Value | float) -> Value | float:
        if step == "where" and not isinstance(operands[0], Value):
            return operands[1] if operands[0] else operands[2]
        if any(isinstance(operand, Value) for operand in operands):
            return self._value(Stepped(place, operands, step))
        first, *others = np.array(operands, np.float64)
        with np.errstate(all="ignore"):
            number = float(STEPS[step].in_numpy(first, others[0] if others else 0.0))
        return bool(number) if step in MASK_STEPS else number

    def _value(self, value: Value) -> Value:
        """The one Value that equals this."""
        # By their reprs, NaN equals NaN, and the two zeros differ.
        operands = [str(id(each)) if isinstance(each, Value) else repr(float(each)) for each in value.operands]
        if isinstance(value, Stepped) and value.step in ("add", "mul"):
            operands.sort()
        key = type(value), *operands, *(repr(getattr(value, each.name)) for each in dataclasses.fields(value)[2:])
        if key in self._values:
            return self._values[key]
        if len(self._values) == MAX_VALUES:
            raise value.place.refusal(f"the formula has more than {MAX_VALUES:,} steps, which is the limit.")
        before = max((self._kernels_before[each] for each in value.sources), default=0)
        self._kernels_before[value] = before + isinstance(value, Filtered | Called)
        if self._kernels_before[value] > MAX_KERNELS_IN_A_ROW:
            raise value.place.refusal(f"the limit is {MAX_KERNELS_IN_A_ROW} kernels or operations in a row.")
        if self._gives_mask(value):
            self._masks.add(value)
        return self._values.setdefault(key, value)

    def _gives_mask(self, value: Value) -> bool:
        """An input may be one."""
        match value:
            case Stepped(step="where"):
                return all(map(self._is_mask, value.operands[1:]))
            case Stacked() | OverChannels(kind="channel" | "min" | "max"):
                return all(map(self._is_mask, value.operands))
        return isinstance(value, Input) or (isinstance(value, Stepped) and value.step in MASK_STEPS)

    def _is_mask(self, meaning: Any) -> bool:
        return isinstance(meaning, bool) or (isinstance(meaning, Value) and meaning in self._masks)

    def _mask(self, term: Term) -> Any:
        if not self._is_mask(term.meaning):
            raise term.place.refusal("& | and ~ take comparisons, each in its own brackets: (x > 0) & (x < 1).")
        return term.meaning

    def _operand(self, term: Term) -> Any:
        return term.meaning if isinstance(term.meaning, bool | float) else self._array(term, "this")

    def _array(self, term: Term, who: str) -> Value:
        if isinstance(term.meaning, Outputs):
            names = ", ".join(f"a{number}" for number in range(len(term.meaning.by_name)))
            raise term.place.refusal(f"this has several outputs. Name them first, as in '{names} = net(x)'.")
        if not isinstance(term.meaning, Value):
            needs = "arithmetic needs numbers or arrays" if who == "this" else f"{who} needs an array, such as x"
            raise term.place.refusal(f"{needs}, not {term.meaning!r:.60}.")
        return term.meaning

    def _constant(self, term: Term) -> Any:
        """With ints for whole numbers."""
        meaning = term.meaning
        array = self._names.data.get(meaning.name) if isinstance(meaning, Input) else None
        if isinstance(array, np.ndarray) and array.size <= MAX_LISTED:
            self._weights.add(meaning.name)
            meaning = array.tolist()
        if isinstance(meaning, Value | Outputs):
            raise term.place.refusal("this must be a constant, not an array.")
        if isinstance(meaning, tuple | list):
            return tuple(self._constant(Term(each, term.place)) for each in meaning)
        return int(meaning) if isinstance(meaning, float) and meaning % 1 == 0 and abs(meaning) < 2**53 else meaning

    def _refusal(self, node: ast.AST, reason: str) -> ValueError:
        return self._text.place(node).refusal(reason)
