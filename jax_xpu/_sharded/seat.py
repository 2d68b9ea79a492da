"""What tells one device's copy of a program from the others'."""

import dataclasses
import zlib
from collections.abc import Sequence
from typing import NamedTuple

from xpu_compiler.program import NOBODY, Formula, Program, StartExchange

_Pieces = list[tuple[int, Formula, Formula]]  # a peer, an offset and a number of bytes


class Part(NamedTuple):
    """One device's part in an exchange, as ffi/python/program_reader.cc reads it."""

    sends: _Pieces
    receives: _Pieces
    tag: int
    is_broadcast: bool
    crosses_processes: bool


@dataclasses.dataclass(frozen=True)
class Seat:
    rank: int
    neighbours: frozenset[int]  # the ranks in its process

    def own_copy(self, program: Program) -> Program:
        constants = list(program.constants)
        for index in program.rank_constants:
            constants[index] = self.rank.to_bytes(4, "little")
        return dataclasses.replace(program, constants=tuple(constants))

    def part_in(self, exchange: StartExchange, program: Program) -> Part:
        def pieces(peers: Sequence[int], ranges: Sequence[tuple[Formula, Formula]]) -> _Pieces:
            return [(peer, *piece) for peer, piece in zip(peers, ranges, strict=True) if peer != NOBODY]

        number, receivers, senders = exchange.routes
        peers = {peer for rank in self.neighbours for peer in (*receivers[rank], *senders[rank])}
        return Part(
            pieces(receivers[self.rank], exchange.sends),
            pieces(senders[self.rank], exchange.receives),
            tag=zlib.crc32(program.name.encode()) << 32 | number,
            is_broadcast=len(set(exchange.sends)) == 1,
            crosses_processes=not peers <= {NOBODY, *self.neighbours},
        )
