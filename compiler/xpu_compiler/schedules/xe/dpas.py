"""Which kernels run their products on DPAS, Intel's matrix instruction."""

from xpu_compiler.codegen.job import Job
from xpu_compiler.dtypes import DType
from xpu_compiler.target import NARROW_DPAS_LANES

_PRODUCTS = ("dot", "grouped_dot", "streamed_dot", "scores", "attention")


def dpas_type(job: Job) -> DType | None:
    """The type of all the kernel's operands, if DPAS takes it. Triton uses DPAS for every product or for none."""
    # Triton sets the lanes for the wider DPAS by itself, but here it makes FMA code of a user's choice.
    has_other_lanes = job.target.has_narrow_dpas and job.options.threads_per_warp not in (None, NARROW_DPAS_LANES)
    if job.target.dpas is None or has_other_lanes:
        return None
    products = [node for node in job.group.inlined if node.op in _PRODUCTS and node.operands[1:]]
    dtypes = {node.operands[1].dtype for node in products}
    is_taken = all(
        job.target.has_matrix_unit_for(node.operands[1].dtype, node.attrs["allow_tf32"]) for node in products
    )
    return dtypes.pop() if len(dtypes) == 1 and is_taken else None


def needs_packing(job: Job) -> bool:
    """Whether the products go through `xe.packed_dot`."""
    return job.target.has_narrow_dpas and dpas_type(job) is not None
