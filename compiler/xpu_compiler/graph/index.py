"""Index expressions: sums of terms with size coefficients. Reshapes cancel in them, so most need no division."""

import threading
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from xpu_compiler import sizes
from xpu_compiler.graph.node import Node
from xpu_compiler.sizes import Shape, Size, exact_quotient, is_nonnegative


class Var(NamedTuple):
    """A loop variable, in `[0, extent)`."""

    name: str
    extent: Size


class Digit(NamedTuple):
    """`source // divisor % modulus`."""

    source: "Index"
    divisor: Size
    modulus: "Size | None"


class Loaded(NamedTuple):
    """An element of an integer array, clamped to `[0, limit]`."""

    node: Node
    position: tuple["Index", ...]
    limit: Size


Term: TypeAlias = Var | Digit | Loaded


class _Identity:
    """What equal indices share."""

    __slots__ = ("__weakref__",)


_identities: weakref.WeakValueDictionary[object, _Identity] = weakref.WeakValueDictionary()
_identifying = threading.RLock()


class Index:
    """The digits of one index share their source, so a walk that does not remember takes exponential time."""

    __slots__ = ("_hash", "_identity", "_range", "offset", "terms")

    def __init__(self, terms: Mapping[Term, Size] | None = None, offset: Size = 0) -> None:
        self.terms = terms or {}
        self.offset = offset
        self._hash: int | None = None
        self._identity: _Identity | None = None
        self._range: list[tuple[Size, Size] | None] = []  # empty until it is asked for

    def __repr__(self) -> str:
        return " + ".join([*(f"{step}*{term}" for term, step in self.terms.items()), str(self.offset)])

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash((frozenset(self.terms.items()), self.offset))
        return self._hash

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Index) or self.offset != other.offset or hash(self) != hash(other):
            return False
        return self._identified() is other._identified()

    def _identified(self) -> _Identity:
        if self._identity is None:
            with _identifying:
                self._identity = _identities.setdefault((frozenset(self.terms.items()), self.offset), _Identity())
        return self._identity

    def __add__(self, other: "Index | Size") -> "Index":
        if not isinstance(other, Index):
            return Index(self.terms, self.offset + other) if other != 0 else self
        if not other.terms:
            return self + other.offset
        if not self.terms:
            return other + self.offset
        terms = dict(self.terms)
        for term, step in other.terms.items():
            terms[term] = terms.get(term, 0) + step
            if terms[term] == 0:
                del terms[term]
        return _join_digits(terms, self.offset + other.offset)

    def __mul__(self, factor: Size) -> "Index":
        if factor == 1:
            return self
        if factor == 0:
            return ZERO
        return Index({term: step * factor for term, step in self.terms.items()}, self.offset * factor)

    def __floordiv__(self, divisor: Size) -> "Index":
        return _divide(self, divisor)[0]

    def __mod__(self, divisor: Size) -> "Index":
        return _divide(self, divisor)[1]

    @property
    def lone_term(self) -> Term | None:
        if self.offset != 0 or len(self.terms) != 1:
            return None
        ((term, step),) = self.terms.items()
        return term if step == 1 else None

    def range(self) -> tuple[Size, Size] | None:
        """The least and the greatest value, where they can be told."""
        if not self._range:
            self._range = [self._find_range()]
        return self._range[0]

    def _find_range(self) -> tuple[Size, Size] | None:
        low = high = self.offset
        for term, step in self.terms.items():
            extent = extent_of(term)
            if extent is None:
                return None
            if is_nonnegative(step):
                high = high + (extent - 1) * step
            elif is_nonnegative(-step):
                low = low + (extent - 1) * step
            else:
                return None
        return low, high

    def stays_below(self, limit: Size) -> bool:
        """Whether it is provably in `[0, limit)`."""
        span = self.range()
        return span is not None and is_nonnegative(span[0]) and is_nonnegative(limit - 1 - span[1])

    def all_terms(self, seen: set[Term] | None = None) -> Iterator[Term]:
        """Each once, nested ones included."""
        seen = set() if seen is None else seen
        for term in self.terms:
            if term not in seen:
                seen.add(term)
                yield term
                if not isinstance(term, Var):
                    for index in (term.source,) if isinstance(term, Digit) else term.position:
                        yield from index.all_terms(seen)

    def variables(self) -> list[Var]:
        return [term for term in self.all_terms() if isinstance(term, Var)]

    def substitute(self, values: Mapping[Var, "Index"], done: dict[Term, "Index"] | None = None) -> "Index":
        done = {} if done is None else done
        total = Index(None, self.offset)
        for term, step in self.terms.items():
            if isinstance(term, Var):
                value = values[term] if term in values else Index({term: 1})
            elif term in done:
                value = done[term]
            elif isinstance(term, Digit):
                value = term.source.substitute(values, done) // term.divisor
                value = done[term] = value if term.modulus is None else value % term.modulus
            else:
                position = tuple(x.substitute(values, done) for x in term.position)
                value = done[term] = Index({term._replace(position=position): 1})
            total = total + value * step
        return total


ZERO = Index()
Position: TypeAlias = tuple[Index, ...]


def of(var: Var) -> Index:
    return ZERO if var.extent == 1 else Index({var: 1})


def extent_of(term: Term) -> "Size | None":
    if isinstance(term, Var):
        return term.extent
    if isinstance(term, Loaded):
        return term.limit + 1
    if term.modulus is not None:
        return term.modulus
    span = term.source.range()
    return None if span is None else exact_quotient(span[1] + 1, term.divisor) or span[1] // term.divisor + 1


def uses(indices: Iterable[Index], var: Var) -> bool:
    return any(var in x.variables() for x in indices)


def cuts_in(indices: Iterable[Index], var: Var) -> list[Size]:
    """The sizes that the indices divide `var` by."""
    digits = [term for x in indices for term in x.all_terms() if isinstance(term, Digit)]
    cuts = [digit.modulus if digit.divisor == 1 else digit.divisor for digit in digits if digit.source.lone_term == var]
    return [cut for cut in cuts if cut is not None]


def shared_run(indices: Iterable[Index], var: Var) -> Size:
    """A length that divides the extent of `var`, such that no index changes within an aligned run of so many values."""
    sources: list[Index] = list(indices)
    divisors = [var.extent]
    for term in {term for x in sources for term in x.all_terms()}:
        if isinstance(term, Digit) and term.source.lone_term == var:
            divisors.append(term.divisor)
        elif not isinstance(term, Var):
            sources += [term.source] if isinstance(term, Digit) else term.position
    divisors += [1] if any(var in x.terms for x in sources) else []
    return next((x for x in divisors if all(exact_quotient(y, x) is not None for y in divisors)), 1)


def _digit(source: Index, divisor: Size, modulus: "Size | None") -> Index:
    if modulus == 1 or source.stays_below(divisor):
        return ZERO
    if modulus is not None and source.stays_below(divisor * modulus):
        modulus = None
    return source if divisor == 1 and modulus is None else Index({Digit(source, divisor, modulus): 1})


def _join_digits(terms: dict[Term, Size], offset: Size) -> Index:
    """Undoes a split: `x // n * n + x % n` is `x`."""
    digits = [term for term in terms if isinstance(term, Digit)]
    for low in digits:
        if low.modulus is None:
            continue
        for high in digits:
            adjacent = high.divisor == low.divisor * low.modulus and terms[high] == terms[low] * low.modulus
            if adjacent and high.source == low.source:
                modulus = None if high.modulus is None else high.modulus * low.modulus
                rest = Index({term: step for term, step in terms.items() if term not in (low, high)}, offset)
                joined = _digit(low.source, low.divisor, modulus) * terms[low]
                return _join_digits(dict(rest.terms), offset) + joined
    return Index(terms, offset)


def _split(index: Index, divisor: Size) -> tuple[Index, Index]:
    """`(q, r)` with `index == q * divisor + r`, where `q` takes every term that it can."""
    whole: dict[Term, Size] = {}
    rest: dict[Term, Size] = {}
    for term, step in index.terms.items():
        quotient = exact_quotient(step, divisor)
        if quotient is None:
            rest[term] = step
        else:
            whole[term] = quotient
    if isinstance(index.offset, int) and isinstance(divisor, int):
        shift: Size = index.offset // divisor
    else:
        shift = exact_quotient(index.offset, divisor) or 0
    return Index(whole, shift), Index(rest, index.offset - shift * divisor)


def _divide(index: Index, divisor: Size) -> tuple[Index, Index]:
    """Quotient and remainder, for an index that is not negative wherever it is used."""
    if divisor == 1:
        return index, ZERO
    if not index.terms:
        return Index(None, index.offset // divisor), Index(None, index.offset % divisor)
    term = index.lone_term
    if isinstance(term, Digit):
        upper = None if term.modulus is None else exact_quotient(term.modulus, divisor)
        if term.modulus is None or upper is not None:
            return _digit(term.source, term.divisor * divisor, upper), _digit(term.source, term.divisor, divisor)
    whole, rest = _split(index, divisor)
    if rest.stays_below(divisor):
        return whole, rest
    span = rest.range()
    if whole != ZERO and span is not None and is_nonnegative(span[0]):
        quotient, remainder = _divide(rest, divisor)
        return whole + quotient, remainder
    for step in index.terms.values():
        factor = exact_quotient(divisor, step) if step != 1 and is_nonnegative(step) else None
        if factor is not None:
            whole, rest = _split(index, step)
            if rest.stays_below(step):
                quotient, remainder = _divide(whole, factor)
                return quotient, remainder * step + rest
    return _digit(index, divisor, None), _digit(index, 1, divisor)


def flatten(position: Sequence[Index], shape: Shape) -> Index:
    total = ZERO
    for index, size in zip(position, shape, strict=True):
        total = total * size + index
    return total


def unflatten(offset: Index, shape: Shape) -> Position:
    position = [ZERO] * len(shape)
    axes = [axis for axis, size in enumerate(shape) if size != 1]
    for axis in reversed(axes[1:]):
        offset, position[axis] = _divide(offset, shape[axis] or 1)  # an empty array has no position
    if axes:
        position[axes[0]] = offset
    return tuple(position)


class Field(NamedTuple):
    """A run of a variable's digits, and the stride that an offset gives it."""

    var: Var
    divisor: Size
    extent: Size
    stride: Size


def _is_dense(runs: Sequence[tuple[Size, Size]], total: Size) -> bool:
    """Whether `(stride, extent)` runs tile `[0, total)` exactly."""
    extents = dict(runs)
    if len(extents) != len(runs):
        return False
    reached: Size = 1
    while reached in extents:
        reached = reached * extents.pop(reached)
    return not extents and reached == total


def as_permutation(offset: Index, count: Size) -> list[Field] | None:
    """The fields of an offset that visits each of `count` elements once, as its variables take all their values."""
    fields = []
    for term, stride in offset.terms.items():
        var, divisor = (term.source.lone_term, term.divisor) if isinstance(term, Digit) else (term, 1)
        extent = extent_of(term)
        if not isinstance(var, Var) or extent is None:
            return None
        fields.append(Field(var, divisor, extent, stride))
    dense = offset.offset == 0 and _is_dense([(field.stride, field.extent) for field in fields], count)
    complete = all(
        _is_dense([(field.divisor, field.extent) for field in fields if field.var == var], var.extent)
        for var in {field.var for field in fields}
    )
    return fields if dense and complete else None


def invert(fields: Sequence[Field], offset: Index) -> Index:
    """The value of the fields' one variable at which they give `offset`."""
    ordered = sorted(fields, key=lambda field: -sizes.typical(field.stride))
    total = ZERO
    for field, digit in zip(ordered, unflatten(offset, tuple(field.extent for field in ordered))):
        total = total + digit * field.divisor
    return total
