#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string>

#include "ffi/runtime/waiter.h"
#include "xla_plugin/memory.h"
#include "xla_plugin/plugin.h"

struct PJRT_DeviceDescription {
  int id;
  int process;
  std::string kind;
  std::string short_name = "xpu:" + std::to_string(id);
  std::string long_name = "XpuDevice(id=" + std::to_string(id) + ")";
};

struct PJRT_Device {
 public:
  PJRT_Device(const xpu::pjrt::Host& host, PJRT_DeviceDescription description, int local_id)
      : description(std::move(description)), local_id(local_id), host_(host) {}
  ~PJRT_Device();

  bool is_local() const { return local_id >= 0; }
  // Opens the device at the first call, since JAX makes a client even for users who never use it.
  xpu::Queue& queue();
  xpu::Waiter& waiter();

  PJRT_DeviceDescription description;
  const int local_id;  // -1 for a device of another process
  xpu::pjrt::Memory memory{this};
  PJRT_Memory* const memory_handle = &memory;

 private:
  const xpu::pjrt::Host& host_;
  std::mutex mutex_;
  std::atomic<bool> is_open_ = false;
  std::shared_ptr<xpu::Queue> queue_;
  std::unique_ptr<xpu::Waiter> waiter_;
};

namespace xpu::pjrt {

void define_device_api(PJRT_Api& api);

}  // namespace xpu::pjrt
