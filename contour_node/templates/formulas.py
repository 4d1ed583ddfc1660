"""The formulas of a template, such as `PTV & shrink(Body, 3)`, parsed into trees."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, fields

from contour_node.structures.margins import MAX_MARGIN_MM, Margin

OPERATORS = {"|": "union", "+": "union", "&": "intersection", "-": "difference"}
MARGIN_FUNCTIONS = ("expand", "shrink")
FUNCTIONS = (*MARGIN_FUNCTIONS, "largest", "fill_holes", "left", "right")
DIRECTIONS = tuple(field.name for field in fields(Margin))
MAX_TOKENS = 400

_TOKEN = re.compile(r'[\w^~.]+(?:[-:][\w^~.]+)*(?::"[^"]+")?|\S')
_MILLIMETRES = re.compile(r"(\d+(?:\.\d*)?|\.\d+)(?:mm)?")


@dataclass(frozen=True)
class Name:
    """Another structure of the template or, with a source, one that a model or `image` finds."""

    label: str
    source: str = ""


@dataclass(frozen=True)
class Operation:
    function: str
    operands: tuple[Expression, ...]
    margin: Margin | None = None


Expression = Name | Operation


def parse(text: str) -> Expression:
    """Raises ValueError with what is wrong."""
    tokens = _TOKEN.findall(text)
    if len(tokens) > MAX_TOKENS:
        raise ValueError(
            f"a formula may have {MAX_TOKENS} parts; split it up with helper keys"
        )
    parser = _Parser(tokens)
    expression = parser.expression()
    parser.expect("")
    return expression


def names_in(expression: Expression) -> Iterator[Name]:
    if isinstance(expression, Name):
        yield expression
    else:
        for operand in expression.operands:
            yield from names_in(operand)


class _Parser:
    def __init__(self, tokens: list[str]) -> None:
        self._rest = tokens[::-1]

    def expression(self) -> Expression:
        operands, functions = [self._operand()], set()
        while self._next in OPERATORS:
            functions.add(OPERATORS[self._take()])
            operands.append(self._operand())
        if len(functions) > 1:
            raise ValueError(
                "different operators are mixed; add brackets to say which comes first"
            )
        return Operation(functions.pop(), tuple(operands)) if functions else operands[0]

    def expect(self, wanted: str) -> None:
        if (found := self._take()) != wanted:
            raise ValueError(f"expected {_shown(wanted)}, found {_shown(found)}")

    @property
    def _next(self) -> str:
        return self._rest[-1] if self._rest else ""

    def _take(self) -> str:
        return self._rest.pop() if self._rest else ""

    def _operand(self) -> Expression:
        token = self._take()
        if token == "(":
            inner = self.expression()
            self.expect(")")
            return inner
        if not re.match(r"\w", token):
            raise ValueError(f"expected a structure, found {_shown(token)}")
        if self._next == "(":
            return self._call(token.lower())
        source, colon, label = token.partition(":")
        return Name(label.strip('"'), source.lower()) if colon else Name(token)

    def _call(self, function: str) -> Operation:
        if function not in FUNCTIONS:
            raise ValueError(
                f"{function} is not a function; use one of {', '.join(FUNCTIONS)}"
            )
        self.expect("(")
        operand = self.expression()
        margin = self._margin() if function in MARGIN_FUNCTIONS else None
        self.expect(")")
        return Operation(function, (operand,), margin)

    def _margin(self) -> Margin:
        self.expect(",")
        all_round = None if self._next.lower() in DIRECTIONS else self._millimetres()
        sides: dict[str, float] = {}
        while self._next == "," or (all_round is None and not sides):
            if all_round is not None or sides:
                self._take()
            direction = self._take().lower()
            if direction not in DIRECTIONS or direction in sides:
                raise ValueError(
                    f"expected one of {', '.join(DIRECTIONS)}, each once, found "
                    f"{_shown(direction)}; decimals are written with a point"
                )
            self.expect("=")
            sides[direction] = self._millimetres()
        return Margin(**{side: sides.get(side, all_round or 0) for side in DIRECTIONS})

    def _millimetres(self) -> float:
        token = self._take()
        number = _MILLIMETRES.fullmatch(token.lower())
        if not number or float(number[1]) > MAX_MARGIN_MM:
            raise ValueError(f"expected 0 to {MAX_MARGIN_MM} mm, found {_shown(token)}")
        if self._next.lower() == "mm":
            self._take()
        return float(number[1])


def _shown(token: str) -> str:
    return repr(token) if token else "the end"
