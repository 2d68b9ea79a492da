"""Serves `xe.packed_dot` in a kernel's LLVM text: its tf32 dots become Arc A's DPAS for the type in their words."""

import re

from xpu_compiler.errors import CompileError
from xpu_compiler.toolchain.llvm.text import check_gone

_TF32_DOT = "@_Z39intel_sub_group_tf32_tf32_matrix_mad_k8Dv8_fS_S_"
_BLOCK_READ = "@_Z27intel_sub_group_block_read8PU3AS1Kj"
_TILED_BASE = re.compile(r"^  (%\S+) = .*call .*@xpu_tiled_(left|right)_\w+\((.*)\).*$", re.MULTILINE)
_WORDS, _FLOATS = "<8 x i32>", "<8 x float>"


class _Dots:
    def __init__(self, llir: str, packed: str) -> None:
        depth, self.total, mangled_total = (32, _WORDS, "S_") if packed == "i8" else (16, _FLOATS, "Dv8_f")
        name = f"intel_sub_group_{packed}_{packed}_matrix_mad_k{depth}"
        self.built_in = f"@_Z{len(name)}{name}Dv8_iS_{mangled_total}"
        self.tiled = {marker: side for marker, side, _ in _TILED_BASE.findall(llir)}
        self.phis: dict[str, str] = {}  # new ones, by the old one that each goes beside
        self._definitions = dict(re.findall(r"^  (%\S+) = (.*)", llir, re.MULTILINE))
        self._reads: dict[tuple[str, str], str] = {}

    def retype(self, call: re.Match[str]) -> str:
        result, stem, total = call[1], f"%dot.{call[1][1:]}", self.total
        left, right, start = re.split(rf", (?={_FLOATS})", call[2])
        arguments = f"{_WORDS} {stem}.a, {_WORDS} {stem}.b, {total} {stem}.c"
        return (
            self._operand(f"{stem}.a", "left", left)
            + self._operand(f"{stem}.b", "right", right)
            + f"  {stem}.c = bitcast {self._carried(stem, start) or start} to {total}\n"
            f"  {stem} = call spir_func {total} {self.built_in}({arguments})\n"
            f"  {result} = bitcast {total} {stem} to {_FLOATS}"
        )

    def _matrix_of(self, side: str, value: str) -> str | None:
        """The marker that a tiled operand's offsets come from. A product in parts has several on each side."""
        pending = [value.split()[-1]] if side in self.tiled.values() else []
        seen = set(pending)
        while pending:
            if self.tiled.get(name := pending.pop()) == side:
                return name
            sources = [x for x in re.findall(r"%[\w.]+", self._definitions.get(name, "")) if x not in seen]
            seen.update(sources)
            pending += sources
        return None

    def _operand(self, name: str, side: str, value: str) -> str:
        if not (marker := self._matrix_of(side, value)):
            return f"  {name} = bitcast {value} to {_WORDS}\n"
        first = self._reads.setdefault((side, value), name)
        if first != name:
            return f"  {name} = bitcast {_WORDS} {first} to {_WORDS}\n"
        return (
            f"  {name}.first = extractelement {value}, i32 0\n"
            f"  {name}.bits = bitcast float {name}.first to i32\n"
            f"  {name}.offset = zext i32 {name}.bits to i64\n"
            f"  {name}.block = getelementptr i32, ptr addrspace(1) %tiled.{marker[1:]}, i64 {name}.offset\n"
            f"  {name} = call spir_func {_WORDS} {_BLOCK_READ}(ptr addrspace(1) {name}.block)\n"
        )

    def _carried(self, stem: str, start: str) -> str | None:
        """An accumulator as one vector, if a loop carries it as 8 scalars from 0: Intel's compiler would copy each."""
        vector, sources = start.split()[-1], set()
        for lane in reversed(range(8)):
            insert = self._match(vector, rf"insertelement <8 x \w+> (\S+), \w+ (%\S+), i64 {lane}")
            phi = insert and self._match(insert[2], r"phi \w+ \[ (%\S+), (%\S+) \], \[ 0(?:\.0+e\+00)?, (%\S+) \]")
            extract = phi and self._match(phi[1], rf"extractelement <8 x \w+> (%\S+), i64 {lane}")
            if not (insert and phi and extract):
                return None
            vector, scalar = insert.groups()
            sources.add((self._uncast(extract[1]), phi[2], phi[3]))
        (source, latch, entry), *others = sources
        if others or _TF32_DOT not in self._definitions.get(source, ""):
            return None
        incoming = f"[ %dot.{source[1:]}, {latch} ], [ zeroinitializer, {entry} ]"
        self.phis[self._uncast(scalar)] = f"  {stem}.carried = phi {self.total} {incoming}\n"
        return f"{self.total} {stem}.carried"

    def _match(self, name: str, pattern: str) -> re.Match[str] | None:
        return re.fullmatch(pattern, self._definitions.get(self._uncast(name), ""))

    def _uncast(self, name: str) -> str:
        while cast := re.fullmatch(r"bitcast .* (%\S+) to .*", self._definitions.get(name, "")):
            name = cast[1]
        return name


def retype_packed_dots(llir: str) -> str:
    llir = _retype(llir) if _TF32_DOT in llir else llir
    return check_gone(llir, rf"{_TF32_DOT}|@xpu_(?:packed|tiled_left|tiled_right)_\w+\(", "a part of a packed dot")


def _retype(llir: str) -> str:
    formats = set(re.findall(r"@xpu_(?:packed|tiled_left|tiled_right)_(\w+)\(", llir))
    if len(formats) != 1:
        raise CompileError("This GPU has no tf32 matrix instruction. Use input_precision='ieee', or 16 or 32 lanes.")
    dots = _Dots(llir, formats.pop())
    llir = re.sub(rf"^declare .*({_TF32_DOT}|@xpu_packed_|@xpu_tiled_).*", "", llir, flags=re.MULTILINE)
    llir = re.sub(rf"^  (%\S+) = .*{_TF32_DOT}\((.*)\).*", dots.retype, llir, flags=re.MULTILINE)
    llir = re.sub(r"^  (%\S+) = phi ", lambda phi: dots.phis.get(phi[1], "") + phi[0], llir, flags=re.MULTILINE)
    llir = re.sub(r"= .*call .*@xpu_packed_\w+\((.*)\).*", r"= bitcast \1 to float", llir)
    llir = _TILED_BASE.sub(
        lambda x: f"  {x[1]} = add i32 0, 0\n  %tiled.{x[1][1:]} = inttoptr {x[3]} to ptr addrspace(1)", llir
    )
    llir += f"declare spir_func {dots.total} {dots.built_in}({_WORDS}, {_WORDS}, {dots.total}) convergent\n"
    return llir + (f"declare spir_func {_WORDS} {_BLOCK_READ}(ptr addrspace(1)) convergent\n" if dots.tiled else "")
