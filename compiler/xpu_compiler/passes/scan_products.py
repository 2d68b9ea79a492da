"""Takes out of a scan the products that its next step does not wait for, and makes one large product of each.

Those are a recurrent layer's product with its input, and in its gradient the sums over time and the input's gradient.
"""

from collections.abc import Sequence

from xpu_compiler import cost, sizes
from xpu_compiler.dtypes import F32, F64
from xpu_compiler.graph.builder import Builder
from xpu_compiler.graph.loops import dot_extents
from xpu_compiler.graph.node import AxisMap, Node, Region, follows, keeps_order, users_of
from xpu_compiler.graph.rewrite import Rule, inline, remake
from xpu_compiler.sizes import Size
from xpu_compiler.target import Target

_SPARE_BYTES = 64 << 20  # a loop may hold this much more, or as much again as its own stacks
_MOST_ROWS = 512  # of a step's product. One with more already reuses its other operand well.


def _number(node: Node) -> "Size | None":
    """An index that is made of the loop's counter."""
    if node.op in ("constant", "size") and node.dtype.is_integer and node.dtype.bits >= 32:
        value = node.attrs["value"]
        return value if node.op == "size" else int(value)
    if node.op == "view" and node.operands[0].rank == 0:
        return _number(node.operands[0])
    if node.op not in ("add", "subtract") or (x := _number(node.operands[0])) is None:
        return None
    y = _number(node.operands[1])
    return None if y is None else x + y if node.op == "add" else x - y


class _Scan:
    """A `repeat` that takes or fills a row of its stacks at each trip, upwards or downwards."""

    def __init__(self, node: Node) -> None:
        self.node, self.body, self.trips, self.count = node, node.attrs["body"], node.attrs["trips"], len(node.values)
        self.users = users_of(self.body.nodes())
        trip = sizes.symbol(node.attrs["counter"])
        starts = {_number(x.operands[1]) for x in self.users if x.op == "gather"}
        self.row = trip if trip in starts else self.trips - 1 - trip

    def is_captured(self, x: Node) -> bool:
        return x in self.body.parameters[self.count :]

    def changing_side(self, product: Node) -> int | None:
        """The number of one operand, if the other is the same at each trip."""
        return next((side for side in (0, 1) if self.is_captured(_beneath(product.operands[1 - side]))), None)

    def stack_of(self, x: Node) -> Node | None:
        """The captured array whose row this is."""
        if x.op != "gather" or len(x.operands) != 2 or not self.is_captured(stack := x.operands[0]):
            return None
        is_whole = stack.shape == (self.trips, *x.shape[1:]) and x.shape[0] == 1 and x.attrs["limits"][0][0] == 0
        maps = [AxisMap() if size == 1 else follows(axis) for axis, size in enumerate(x.shape)]
        return stack if is_whole and list(x.attrs["maps"]) == maps and _number(x.operands[1]) == self.row else None

    def only_user(self, x: Node) -> Node | None:
        return self.users[x][0] if len(self.users[x]) == 1 and x not in self.body.outputs else None

    def carried_number(self, new: Node, old: Node) -> int | None:
        """If `new` replaces `old` in the state, and nothing else reads either."""
        if self.users[new] or self.body.outputs.count(new) != 1 or self.only_user(old) is not new:
            return None
        number = self.body.outputs.index(new)
        return number if self.body.parameters[number] is old and new.operands.count(old) == 1 else None

    def totals_of(self, x: Node) -> dict[int, Node]:
        """If `x` only goes into sums over the trips: each one's number in the state, and its term."""
        totals = {}
        for user in self.users[x]:
            term, total = (user, self.only_user(user)) if user.op == "view" and _is_steady(user) else (x, user)
            if total is None or total.op != "add" or x in self.body.outputs or x.dtype not in (F32, F64):
                return {}
            if (number := self.carried_number(total, total.operands[total.operands[0] is term])) is None:
                return {}
            totals[number] = term
        return totals

    def filled_by(self, x: Node) -> int | None:
        """If `x` only becomes a row of a stacked output, the number of that."""
        row = self.only_user(x)
        update = row and row.shape == (1, *x.shape) and keeps_order(row) and self.only_user(row)
        if not update or update.op != "update" or update.shape != (self.trips, *x.shape):
            return None
        return self.carried_number(update, update.operands[0]) if _number(update.operands[2]) == self.row else None


def _is_steady(view: Node) -> bool:
    return not sizes.symbols_in(offset for offset, _ in view.attrs["maps"])


def _beneath(x: Node) -> Node:
    return x.operands[0] if x.op == "view" and _is_steady(x) else x


def _is_plain_product(node: Node) -> bool:
    return node.op == "dot" and node.attrs["batch_rank"] == 0 and len(node.operands) == 2


class _Split:
    """What leaves one scan, and how it is computed for all the trips at once."""

    def __init__(self, scan: _Scan) -> None:
        self.scan = scan
        self.before: list[Node] = []  # products of an input's row
        self.sums: dict[Node, dict[int, Node]] = {}
        self.rows: dict[int, Node] = {}  # products that are a stacked output
        for x in scan.users:
            if _is_plain_product(x) and (side := scan.changing_side(x)) is not None:
                if sizes.typical(dot_extents(x)[1 + side]) > _MOST_ROWS:
                    continue
                if (number := scan.filled_by(x)) is not None:
                    self.rows[number] = x
                elif scan.stack_of(_beneath(x.operands[side])):
                    self.before.append(x)
            elif (_is_plain_product(x) or (x.op == "reduce" and x.attrs["kind"] == "add")) and scan.totals_of(x):
                self.sums[x] = scan.totals_of(x)
        read = [*(x for node in self.sums for x in node.operands), *map(self._changing, self.rows.values())]
        self.saved = [x for x in dict.fromkeys(map(_beneath, read)) if not scan.stack_of(x)]

    def _changing(self, product: Node) -> Node:
        return product.operands[self.scan.changing_side(product) or 0]

    def pays(self, target: Target) -> bool:
        scan, products = self.scan, [*self.before, *self.sums, *self.rows.values()]
        added = sum(x.nbytes for x in (*self.before, *self.saved))
        stacks = sum(x.nbytes for x in scan.node.operands if x.shape[:1] == (scan.trips,))
        if not products or sizes.bounds(added * scan.trips)[1] > max(_SPARE_BYTES, sizes.bounds(stacks)[0]):
            return False
        # A step no longer reads each fixed operand, or writes each term and adds it to its total.
        spared = sum(4 * x.nbytes if x in self.sums else x.operands[not scan.changing_side(x)].nbytes for x in products)
        inside = cost.Work(spared, launches=len(products) + len(self.sums))
        outside = cost.Work(2 * added, launches=bool(self.saved))
        gain = scan.trips * (cost.time_of(target, inside) - cost.time_of(target, outside))
        return sizes.typical(gain - cost.time_of(target, cost.Work(launches=2 * len(products)))) > 0

    def rebuilt(self, b: Builder, operands: Sequence[Node]) -> list[Node]:
        scan, body = self.scan, self.scan.body
        outer, stacks = dict(zip(body.parameters, operands, strict=True)), dict[Node, Node]()

        def stacked(x: Node) -> Node:
            """With a leading axis for the trips."""
            source = _beneath(x)
            if stack := scan.stack_of(source):
                whole = b.reshape(outer[stack], (scan.trips, *source.shape))
            else:
                whole = stacks[source]
            if source is x:
                return whole
            maps = [AxisMap(offset, tuple((axis + 1, n) for axis, n in steps)) for offset, steps in x.attrs["maps"]]
            return b.view(whole, (scan.trips, *x.shape), [follows(0), *maps])

        def fixed(x: Node) -> Node:
            return outer[x] if x in outer else remake(b, x, [fixed(x.operands[0])])[0]

        def for_each_trip(x: Node) -> Node:
            b.origin, (lhs, rhs) = x.origin, x.operands
            if not scan.changing_side(x):
                return b.add("dot", (stacked(lhs), fixed(rhs)), x.dtype, (scan.trips, *x.shape), **x.attrs)
            # With the operands exchanged, the trips still come first in memory.
            summed = x.attrs["contracted_rank"]
            kept, own = lhs.rank - summed, 1 + rhs.rank - summed
            factors = b.move_last(stacked(rhs), range(1, 1 + summed)), b.move_last(fixed(lhs), range(kept))
            product = b.add("dot", factors, x.dtype, (scan.trips, *x.shape[kept:], *x.shape[:kept]), **x.attrs)
            return b.move_last(product, range(1, own))

        gone = {*self.rows, *(number for totals in self.sums.values() for number in totals)}
        kept = [number for number in range(scan.count) if number not in gone]
        inits = [*(operands[i] for i in kept), *(b.empty(x.dtype, (scan.trips, *x.shape)) for x in self.saved)]
        ready = {x: for_each_trip(x) for x in self.before}
        inner = b.nested()
        carried = [inner.parameter(x.dtype, x.shape) for x in inits]

        def starts(x: Node) -> list[Node]:
            return [inner.size(start) for start in (scan.row, *(0,) * x.rank)]

        def take_row(inner: Builder, x: Node, _: Sequence[Node]) -> Sequence[Node] | None:
            if x not in ready:
                return None
            return [inner.reshape(inner.dynamic_slice(inner.capture(ready[x]), starts(x), (1, *x.shape)), x.shape)]

        parameters = (*(body.parameters[i] for i in kept), *body.parameters[scan.count :])
        rest = Region(parameters, (*(body.outputs[i] for i in kept), *self.saved), body.effects)
        news = inline(inner, rest, [*carried[: len(kept)], *map(inner.capture, operands[scan.count :])], take_row)
        for i in range(len(kept), len(news)):
            news[i] = inner.update(carried[i], inner.reshape(news[i], (1, *news[i].shape)), starts(news[i]))
        attrs, types = {**scan.node.attrs, "body": inner.finish(news)}, [(x.dtype, x.shape) for x in inits]
        finals = b.add_tuple("repeat", [*inits, *inner.captures], types, **attrs)
        stacks.update(zip(self.saved, finals[len(kept) :]))

        results = dict(zip(kept, finals)) | {number: for_each_trip(x) for number, x in self.rows.items()}
        for x, totals in self.sums.items():
            b.origin, whole = x.origin, _over_all_trips(b, x, list(map(stacked, x.operands)))
            for number, term in totals.items():
                results[number] = b.apply("add", operands[number], whole if term is x else remake(b, term, [whole])[0])
        return [results[number] for number in range(scan.count)]


def _over_all_trips(b: Builder, x: Node, stacks: Sequence[Node]) -> Node:
    if x.op == "reduce":
        return b.reduce("add", stacks[0], [0, *range(1 + x.rank, stacks[0].rank)])
    (lhs, rhs), summed = stacks, x.attrs["contracted_rank"]
    lhs = b.move_last(lhs, [0, *range(lhs.rank - summed, lhs.rank)])
    return b.add("dot", (lhs, rhs), x.dtype, x.shape, **{**x.attrs, "contracted_rank": summed + 1})


def _has_products(node: Node) -> bool:
    is_scan = node.op == "repeat" and isinstance(node.attrs["trips"], int) and node.attrs["trips"] > 1
    return is_scan and not node.attrs["body"].effects and any(map(_is_plain_product, node.attrs["body"].nodes()))


def hoist_scan_products(region: Region, target: Target) -> Rule | None:
    """Of inner and outer scans that both pay, only the outer one changes."""

    def rule(b: Builder, node: Node, operands: Sequence[Node]) -> Sequence[Node] | None:
        if not _has_products(node) or not (split := _Split(_Scan(node))).pays(target):
            return None
        return split.rebuilt(b, operands)

    return rule if any(map(_has_products, region.nodes())) else None
