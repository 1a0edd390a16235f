"""One PTX function as C. Each `_opcode` method translates that instruction, after NVIDIA's ISA."""

import re

from tests.ptx.syntax import members

_SPECIAL = {"%tid.x": "thread_index", "%ctaid.x": "block_index", "%ntid.x": "block_size"}
_OPERATORS = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "div": "/",
    "rem": "%",
    "and": "&",
    "or": "|",
    "xor": "^",
}
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_COMPARISONS |= {"lo": "<", "ls": "<=", "hi": ">", "hs": ">="}
_ROUNDINGS = {"rzi": "trunc", "rni": "rint", "rmi": "floor", "rpi": "ceil"}
_FLOAT_FUNCTIONS = {"fma": "fma", "sqrt": "sqrt", "min": "fmin", "max": "fmax"}
_NOT_ARITHMETIC = {"ld", "st", "mov", "selp", "setp", "testp", "cvt"}


def _integer(kind):
    return f"{'' if kind[0] == 's' else 'u'}int{kind[1:]}_t"


class Translation:
    def __init__(self, function, shared):
        self._function, self._variables = function, shared | function.local
        self.registers, self.barriers = {}, 0
        self.code = "\n".join(map(self._statement, function.instructions))

    def _statement(self, i):
        is_float = i.modifiers and re.fullmatch(r"f\d+", i.type) and i.opcode not in _NOT_ARITHMETIC
        translate = self._float_arithmetic if is_float else getattr(self, f"_{i.opcode}", None)
        if translate is None:
            raise NotImplementedError(i)
        code = translate(i, *i.operands)
        return f"if ({self.bits(i.guard)}) {{ {code} }}" if i.guard else code

    # Operands

    def register(self, name):
        return f"r[{self.registers.setdefault(name, len(self.registers))}]"

    def bits(self, operand):
        if operand in _SPECIAL:
            return _SPECIAL[operand]
        if operand in self._variables:
            return f"{self._variables[operand]}ULL"
        if re.fullmatch(r"0[fd][0-9A-F]+", operand):
            return f"0x{operand[2:]}ULL"
        if re.fullmatch(r"-?(\d+|0x[0-9A-Fa-f]+)U?", operand):
            return f"{int(operand.rstrip('U'), 0) % 2**64}ULL"
        if operand.startswith("!"):
            return f"(!{self.register(operand[1:])})"
        assert re.fullmatch(r"%\w+|[a-z_]{1,12}\d?", operand), operand
        return self.register(operand)

    def value(self, operand, kind):
        if kind == "pred":
            return self.bits(operand)
        if kind[0] == "f":
            return f"FROM_BITS{kind[1:]}({self.bits(operand)})"
        return f"(({_integer(kind)}){self.bits(operand)})"

    def assign(self, target, kind, expression):
        if target == "_":
            return ""
        cast = (
            "!!"
            if kind == "pred"
            else f"TO_BITS{kind[1:]}"
            if kind[0] == "f"
            else f"({_integer(kind)})"
        )
        return f"{self.register(target)} = {cast}({expression});"

    # Control

    def _label(self, i, name):
        return f"{name.replace('$', '_')}:;"

    def _bra(self, i, name):
        return f"goto {name.replace('$', '_')};"

    def _ret(self, i):
        return f"return {'FINISHED' if self._function.is_entry else self.register('func_retval0')};"

    def _call(self, i, result, name, arguments):
        words = ", ".join(map(self.register, members(arguments)))
        return f"{self.register(members(result)[0])} = {name}((Word[]){{{words}}});"

    def _bar(self, i, number):
        assert self._function.is_entry
        self.barriers += 1
        return f"return {self.barriers}; after_barrier_{self.barriers}:;"

    def _membar(self, i):
        return ";"  # threads run one at a time

    _barrier, _fence = _bar, _membar

    # Memory

    def _place(self, i, address, count=1):
        """A C array at this address. A parameter is a register, or one of the arguments."""
        base, _, offset = address.strip("[]").partition("+")
        if "param" in i.modifiers:
            own = self._function.parameters
            return f"(&{f'arguments[{own.index(base)}]' if base in own else self.register(base)})"
        at, size = f"{self.bits(base)} + {offset or 0}", i.bits // 8 * count
        if "shared" in i.modifiers:
            pointer = f"in_window(shared, SHARED_BYTES, (uint32_t)({at}), {size})"
        elif "local" in i.modifiers:
            pointer = f"in_window(local, {self._function.local_bytes}, {at}, {size})"
        else:
            pointer = f"in_global({at}, {size})"
        return f"({_integer(i.type)}*){pointer}"

    def _ld(self, i, target, address):
        cast, names = _integer(i.type), members(target)
        loads = [f"{self.register(n)} = ({cast})p[{at}];" for at, n in enumerate(names) if n != "_"]
        return f"{{ __auto_type p = {self._place(i, address, len(names))}; {' '.join(loads)} }}"

    def _st(self, i, address, source):
        stores = [f"p[{at}] = {self.bits(name)};" for at, name in enumerate(members(source))]
        return f"{{ __auto_type p = {self._place(i, address, len(stores))}; {' '.join(stores)} }}"

    def _atom(self, i, target, address, amount):
        assert "add" in i.modifiers, i
        update = f"Word old = *p; *p += {self.bits(amount)}; {self.register(target)} = old;"
        return f"{{ __auto_type p = {self._place(i, address)}; {update} }}"

    def _cvta(self, i, target, source):
        window = next(
            (f"(Word){space}" for space in ("shared", "local") if space in i.modifiers), 0
        )
        sign = "-" if "to" in i.modifiers else "+"
        return f"{self.register(target)} = {self.bits(source)} {sign} {window};"

    # Moves, comparisons and conversions

    def _mov(self, i, target, source):
        if target[0] == "{":
            width = i.bits // len(names := members(target))
            parts = [
                self.assign(n, f"u{width}", f"x >> {width * at}") for at, n in enumerate(names)
            ]
            return f"{{ Word x = {self.bits(source)}; {' '.join(parts)} }}"
        if source[0] == "{":
            width = i.bits // len(names := members(source))
            parts = [
                f"(Word){self.value(n, f'u{width}')} << {width * at}" for at, n in enumerate(names)
            ]
            return f"{self.register(target)} = {' | '.join(parts)};"
        return f"{self.register(target)} = {'!!' * (i.type == 'pred')}{self.bits(source)};"

    def _selp(self, i, target, a, b, condition):
        return (
            f"{self.register(target)} = {self.bits(condition)} ? {self.bits(a)} : {self.bits(b)};"
        )

    def _setp(self, i, target, a, b):
        a, b, test = self.value(a, i.type), self.value(b, i.type), i.modifiers[0]
        unordered = f"({a} != {a} || {b} != {b})" if i.type[0] == "f" else "0"
        if test in ("nan", "num"):
            return self.assign(target, "pred", "!" * (test == "num") + unordered)
        lead = f"{unordered} ||" if test.endswith("u") else f"!{unordered} &&"
        return self.assign(target, "pred", f"{lead} {a} {_COMPARISONS[test[:2]]} {b}")

    def _testp(self, i, target, a):
        test = {"finite": "isfinite", "infinite": "isinf", "notanumber": "isnan"}[i.modifiers[0]]
        return self.assign(target, "pred", f"{test}({self.value(a, i.type)})")

    def _cvt(self, i, target, a):
        assert not {"f16", "sat"} & set(i.modifiers), i
        kind, value = i.modifiers[-2], self.value(a, i.type)
        if rounding := _ROUNDINGS.get(i.modifiers[0]):
            value = f"{rounding}({value})"
        if i.type[0] == "f" and kind[0] != "f":
            assert kind[0] == "s", i
            value = f"saturated({value}, {kind[1:]})"
        return self.assign(target, kind, value)

    # Arithmetic

    def _float_arithmetic(self, i, target, *operands):
        assert not {"rz", "rm", "rp", "sat"} & set(i.modifiers), i
        values, suffix = [self.value(each, i.type) for each in operands], "f" * (i.bits == 32)
        if i.opcode in ("neg", "abs"):  # on the bits, which keeps a NaN's
            mask = (
                f"^ 1ULL << {i.bits - 1}" if i.opcode == "neg" else f"& (1ULL << {i.bits - 1}) - 1"
            )
            return f"{self.register(target)} = {self.bits(operands[0])} {mask};"
        if i.opcode in _OPERATORS:
            result = f" {_OPERATORS[i.opcode]} ".join(values)
        elif i.opcode == "copysign":
            result = f"copysign{suffix}({values[1]}, {values[0]})"
        elif i.opcode == "rcp":
            result = f"1 / {values[0]}"
            if "approx" in i.modifiers and i.bits == 64:  # it gives only the upper word
                result = f"FROM_BITS64(TO_BITS64({result}) >> 32 << 32)"
        else:
            result = f"{_FLOAT_FUNCTIONS[i.opcode]}{suffix}({', '.join(values)})"
        return self.assign(target, i.type, result)

    def _add(self, i, target, a, b):
        assert len(i.modifiers) == 1, i
        return self.assign(target, i.type, f"{self.bits(a)} {_OPERATORS[i.opcode]} {self.bits(b)}")

    _sub = _and = _or = _xor = _add

    def _mad(self, i, target, a, b, addend="0"):
        a, b = self.value(a, i.type), self.value(b, i.type)
        kind = f"{i.type[0]}{2 * i.bits}" if "wide" in i.modifiers else i.type
        wide = "__int128" if i.type[0] == "s" else "unsigned __int128"
        product = (
            f"({wide}){a} * {b} >> {i.bits}" if "hi" in i.modifiers else f"(Word){a} * (Word){b}"
        )
        return self.assign(target, kind, f"(Word)({product}) + {self.bits(addend)}")

    _mul = _mad

    def _div(self, i, target, a, b):
        a, b = self.value(a, i.type), self.value(b, i.type)
        result = f"{b} ? {a} {_OPERATORS[i.opcode]} {b} : (fault = DIVISION_BY_ZERO)"
        return self.assign(target, i.type, result)

    _rem = _div

    def _not(self, i, target, a):
        return self.assign(target, i.type, ("!" if i.type == "pred" else "~") + self.bits(a))

    def _neg(self, i, target, a):
        return self.assign(target, i.type, f"-{self.bits(a)}")

    def _abs(self, i, target, a):
        a = self.value(a, i.type)
        return self.assign(target, i.type, f"{a} < 0 ? -{a} : {a}")

    def _min(self, i, target, a, b):
        a, b = self.value(a, i.type), self.value(b, i.type)
        return self.assign(
            target, i.type, f"{a} {'<' if i.opcode == 'min' else '>'} {b} ? {a} : {b}"
        )

    _max = _min

    # Bits. A shift by the width or more is defined here, as it is not in C.

    def _shl(self, i, target, a, by):
        by = self.value(by, "u32")
        return self.assign(target, i.type, f"{by} >= {i.bits} ? 0 : {self.bits(a)} << ({by} & 63)")

    def _shr(self, i, target, a, by):
        a, by = self.value(a, i.type), self.value(by, "u32")
        return self.assign(target, i.type, f"{by} >= {i.bits} ? -({a} < 0) : {a} >> ({by} & 63)")

    def _shf(self, i, target, low, high, by):
        assert "wrap" in i.modifiers, i
        both = f"((Word){self.value(high, 'u32')} << 32 | {self.value(low, 'u32')})"
        shift = "<< ({} & 31) >> 32" if "l" in i.modifiers else ">> ({} & 31)"
        return self.assign(target, i.type, f"{both} {shift.format(self.bits(by))}")

    def _prmt(self, i, target, *operands):
        assert len(i.modifiers) == 1, i
        return self.assign(target, i.type, f"permuted_bytes({', '.join(map(self.bits, operands))})")

    def _bfe(self, i, target, a, start, length):
        assert i.type[0] == "u", i
        mask = f"((1ULL << {self.bits(length)}) - 1)"
        return self.assign(
            target, i.type, f"(Word){self.value(a, i.type)} >> {self.bits(start)} & {mask}"
        )

    def _bfi(self, i, target, field, into, start, length):
        mask = f"((1ULL << {self.bits(length)}) - 1 << {self.bits(start)})"
        result = f"{self.bits(into)} & ~{mask} | {self.bits(field)} << {self.bits(start)} & {mask}"
        return self.assign(target, i.type, result)
