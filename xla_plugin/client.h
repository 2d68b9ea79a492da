#pragma once

#include <deque>
#include <vector>

#include "xla_plugin/device.h"

struct PJRT_Client {
  explicit PJRT_Client(const xpu::pjrt::Host& host);

  PJRT_Device* device(int64_t id) const;

  const xpu::pjrt::Host& host;
  std::deque<PJRT_Device> owned_devices;
  std::vector<PJRT_Device*> devices;
  std::vector<PJRT_Device*> local_devices;
  std::vector<PJRT_Memory*> memories;  // of the local devices
  int process = 0;
};

namespace xpu::pjrt {

void define_client_api(PJRT_Api& api);

}  // namespace xpu::pjrt
