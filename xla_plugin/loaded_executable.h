#pragma once

#include <atomic>
#include <memory>

#include "xla_plugin/device.h"
#include "xla_plugin/executable.h"

struct PJRT_LoadedExecutable {
  std::shared_ptr<xpu::Team> team;
  std::shared_ptr<const xpu::pjrt::ExecutableInfo> info;
  std::string device_assignment;
  std::vector<PJRT_Device*> devices = {};  // those of this process, in the order of their ranks
  std::vector<PJRT_LogicalDeviceIds> logical_ids = {};
  std::atomic<bool> is_deleted = false;
};

namespace xpu::pjrt {

void define_loaded_executable_api(PJRT_Api& api);

}  // namespace xpu::pjrt
