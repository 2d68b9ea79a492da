#pragma once

#include "ffi/python/callback.h"
#include "ffi/runtime/executable.h"

namespace xpu::python {

// Reads an `xpu_compiler.program.Program`. `linker` is a `jax_xpu._runtime.loader.Linker`, which has built its kernels.
std::shared_ptr<Executable> read_program(std::shared_ptr<Queue> queue, nb::handle program, nb::handle linker);

}  // namespace xpu::python
