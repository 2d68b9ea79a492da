#pragma once

#include <vector>

#include "ffi/runtime/program.h"

namespace xpu {

// `missed`, then each other dispatch that the call may reach and would miss, as far as the `known` symbols tell.
std::vector<Miss> foresee_misses(const Program& program, const command::Dispatch& missed, const Symbols& symbols,
                                 const std::vector<bool>& known);

}  // namespace xpu
