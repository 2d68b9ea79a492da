#pragma once

#include "xla_plugin/error.h"

namespace xpu::pjrt {

void define_shardings_api(PJRT_Api& api);

}  // namespace xpu::pjrt
