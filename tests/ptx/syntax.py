"""PTX text as functions, instructions and operands."""

import re
from typing import NamedTuple

_HEADING = re.compile(r"\.(entry|func)\s*(\([^)]*\))?\s*([\w$]+)\s*\(([^)]*)\)[^;{]*\{")
_OPERAND = re.compile(r"\{[^}]*\}|\([^)]*\)|[^,{(]+")
_VARIABLE = r"\s+\.align (\d+) \.\w(\d+)\s+([\w$]+)(?:\[(\d+)\])?"


class Instruction(NamedTuple):
    """Such as `@%p1 ld.global.v2.f32 {%f1, %f2}, [%rd1+8]`. A label has the opcode "label"."""

    guard: str | None
    opcode: str
    modifiers: list[str]
    operands: list[str]

    @property
    def type(self):
        return self.modifiers[-1]

    @property
    def bits(self):
        return int(self.type[1:])


class Function(NamedTuple):
    is_entry: bool
    name: str
    parameters: list[str]
    instructions: list[Instruction]
    local: dict[str, int]
    local_bytes: int


def members(operand):
    """Of a vector or a list of arguments. A plain operand is its own one member."""
    return [member.strip() for member in operand.strip("{}()").split(",")]


def without_comments(ptx):
    return re.sub(r"//.*|\.(version|target|address_size|pragma).*", "", ptx)


def variables(text, space):
    """The offset of each variable in shared or local memory, and the bytes that all take."""
    offsets, end = {}, 0
    for alignment, bits, name, count in re.findall(rf"\.{space}{_VARIABLE}", text):
        offsets[name] = -(-end // int(alignment)) * int(alignment)
        end = offsets[name] + int(bits) // 8 * int(count or 1)
    return offsets, end


def _body(ptx, start):
    depth = 1
    for brace in re.finditer(r"[{}]", ptx[start:]):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return ptx[start : start + brace.start()]
    raise SyntaxError("a function is never closed")


def _instructions(body):
    for statement in re.sub(r"([\w$]+):", r"label \1;", body).split(";"):
        statement = " ".join(statement.split()).lstrip("{} ")
        if statement and not statement.startswith("."):  # declarations need no code
            guard, name, rest = re.fullmatch(r"(?:@(\S+) )?(\S+) ?(.*)", statement).groups()
            opcode, *modifiers = name.split(".")
            operands = [each.strip() for each in _OPERAND.findall(rest) if each.strip()]
            yield Instruction(guard, opcode, modifiers, operands)


def functions(ptx):
    for heading in _HEADING.finditer(ptx):
        body, parameters = (
            _body(ptx, heading.end()),
            re.findall(r"\.param\s+\.\w+\s+([\w$]+)", heading[4]),
        )
        code = list(_instructions(body))
        yield Function(
            heading[1] == "entry", heading[3], parameters, code, *variables(body, "local")
        )
