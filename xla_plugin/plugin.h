// The PJRT plugin of platform "xpu".
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "ffi/runtime/team.h"

struct PJRT_Api;

namespace xpu::pjrt {

struct Compiled {
  static Compiled alone(std::shared_ptr<Executable> executable, size_t device) {
    return {std::make_shared<Team>(std::vector{executable}, std::vector<size_t>{0}, nullptr, Seconds(), false),
            {device},
            executable};
  }

  std::shared_ptr<Team> team;
  std::vector<size_t> devices;          // by rank
  std::shared_ptr<Executable> example;  // tells the types, also to a process that has none of the devices
  // The rest is for a program on several devices: serialized OpShardings, and the StableHLO of one device.
  std::vector<std::string> parameter_shardings = {};
  std::vector<std::string> result_shardings = {};
  std::string local_module = {};
};

// What the plugin asks of Python. Any thread may call these.
struct Host {
  std::string version;
  std::vector<int64_t> stablehlo_version;
  std::function<std::vector<std::string>()> device_kinds;  // of all processes
  std::function<std::shared_ptr<Queue>(size_t local_device)> open_device;
  // Takes a StableHLO artifact and XLA's serialized CompileOptionsProto.
  std::function<Compiled(std::string_view module, std::string_view options)> compile;
  // The launches traced so far, as the profiler's serialized XSpace.
  std::function<std::string()> take_trace;
  // This process's index, and that of each device. Without it there is one process.
  std::function<std::pair<int, std::vector<int>>()> processes = {};
};

// Call it once.
const PJRT_Api* create_api(Host host);

// JAX has no way to reach a plugin's buffer, nor to wrap one. These two ride on calls that it does pass on.

// The array whose address JAX asks for, on this thread, during `ask_for_address`.
Array intercept_array(const std::function<void()>& ask_for_address);
// During `upload`, an upload from `token` on this thread gives `array` instead.
void substitute_array(const Array& array, const void* token, const std::function<void()>& upload);

}  // namespace xpu::pjrt
