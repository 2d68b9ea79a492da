#pragma once

#include <memory>
#include <string>
#include <vector>

#include "xla_plugin/error.h"
#include "xla_plugin/plugin.h"

namespace xpu::pjrt {

struct TextList {
  explicit TextList(std::vector<std::string> items);
  TextList(const TextList&) = delete;

  std::vector<std::string> texts;
  std::vector<const char*> data;
  std::vector<size_t> sizes;
};

// What XLA may ask about a compiled program, in the form that it wants.
struct ExecutableInfo {
  ExecutableInfo(const Compiled& compiled, std::string_view module, std::string_view options);

  std::string name;
  std::string module;
  std::string options;
  std::string fingerprint;
  size_t parameter_count;
  std::vector<PJRT_Buffer_Type> result_types;
  std::vector<size_t> result_ranks;
  std::vector<int64_t> result_sizes;
  std::vector<const char*> memory_kinds;  // enough for the parameters or the results
  std::vector<size_t> memory_kind_sizes;
  size_t device_count;
  TextList parameter_shardings;
  TextList result_shardings;
  std::string local_module;
};

// A serialized executable is its StableHLO and options. Loading compiles them again, and finds the kernels in our
// own cache, whose keys know of Triton's and the driver's versions.
struct Source {
  std::string_view module;
  std::string_view options;
};

Source deserialize(std::string_view serialized);

void define_executable_api(PJRT_Api& api);

}  // namespace xpu::pjrt

struct PJRT_Executable {
  std::shared_ptr<const xpu::pjrt::ExecutableInfo> info;
};
