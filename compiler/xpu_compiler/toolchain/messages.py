"""What passes between the builder and a worker, as lines of JSON. The cache stores replies in the same form."""

import base64
import json
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from xpu_compiler.kernel import Kernel, Parameter
from xpu_compiler.target import Dpas, Rates, Target


@dataclass(frozen=True)
class Binary:
    key: str
    name: str
    code: bytes  # SPIR-V, or a cubin
    num_warps: int
    threads_per_warp: int
    shared_bytes: int
    build_flags: str  # for the driver's compiler
    scratch_pointers: int  # null pointers to pass after the kernel's own arguments


@dataclass(frozen=True)
class Request:
    key: str
    kernel: Kernel
    target: Target
    keep_stages: bool = False


@dataclass(frozen=True)
class Reply:
    binary: Binary | None = None
    stages: dict[str, str] = field(default_factory=dict)  # the textual ones, if asked for
    error: str = ""


def code_target(target: Target) -> Target:
    """The part of `target` that device code depends on, so that like devices share their cache entries."""
    return replace(target, name="", compute_units=0, rates=Rates(), max_allocation_bytes=0, can_update_graphs=False)


def encode(message: Request | Reply) -> bytes:
    return json.dumps(asdict(message), default=lambda data: base64.b64encode(data).decode()).encode() + b"\n"


def decode_request(line: bytes) -> Request:
    fields = json.loads(line)
    return Request(**fields | {"kernel": _kernel(fields["kernel"]), "target": _target(fields["target"])})


def decode_reply(line: bytes) -> Reply:
    fields = json.loads(line)
    if binary := fields["binary"]:
        fields["binary"] = Binary(**binary | {"code": base64.b64decode(binary["code"])})
    return Reply(**fields)


def _kernel(fields: dict[str, Any]) -> Kernel:
    fields["parameters"] = tuple(Parameter(**parameter) for parameter in fields["parameters"])
    fields["constexprs"] = tuple(map(tuple, fields["constexprs"]))
    return Kernel(**fields)


def _target(fields: dict[str, Any]) -> Target:
    fields["sub_group_sizes"] = tuple(fields["sub_group_sizes"])
    fields["dpas"] = fields["dpas"] and Dpas(**fields["dpas"])
    fields["rates"] = Rates(**fields["rates"])
    return Target(**fields)
