// The two doors from XLA: the PJRT plugin and the FFI handler.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>

#include "ffi/python/bindings.h"
#include "ffi/xla/handler.h"
#include "xla_plugin/plugin.h"

namespace xpu::python {
namespace {

using namespace nb::literals;

std::vector<std::string> texts_of(nb::handle list) {
  std::vector<std::string> texts;
  for (nb::handle item : list) texts.emplace_back(view_of(item));
  return texts;
}

// From an executable and its device, or from a `Sharded` of jax_xpu/_sharded/compiling.py.
pjrt::Compiled read_compiled(nb::handle answer) {
  if (nb::isinstance<nb::tuple>(answer)) {
    return pjrt::Compiled::alone(nb::cast<std::shared_ptr<Executable>>(answer[0]), nb::cast<size_t>(answer[1]));
  }
  auto team = std::make_shared<Team>(nb::cast<std::vector<std::shared_ptr<Executable>>>(answer.attr("executables")),
                                     nb::cast<std::vector<size_t>>(answer.attr("processes")),
                                     nb::cast<std::shared_ptr<Network>>(answer.attr("network")),
                                     Seconds(nb::cast<double>(answer.attr("timeout"))),
                                     nb::cast<bool>(answer.attr("may_wait")));
  return {std::move(team),
          nb::cast<std::vector<size_t>>(answer.attr("devices")),
          nb::cast<std::shared_ptr<Executable>>(answer.attr("example")),
          texts_of(answer.attr("parameter_shardings")),
          texts_of(answer.attr("result_shardings")),
          std::string(view_of(answer.attr("module")))};
}

std::shared_ptr<Network> create_network(size_t process, nb::callable find_library, nb::callable publish,
                                        nb::callable look_up) {
  Network::Hooks hooks;
  hooks.find_library = [function = share(find_library)] {
    return with_python([&] { return nb::cast<std::string>((*function)()); });
  };
  hooks.publish = [function = share(publish)](const std::string& key, const std::string& value) {
    with_python([&] { (*function)(key, value); });
  };
  hooks.look_up = [function = share(look_up)](const std::string& key) {
    return with_python([&] { return nb::cast<std::string>((*function)(key)); });
  };
  return std::make_shared<Network>(process, std::move(hooks));
}

nb::capsule create_plugin(std::string version, std::vector<int64_t> stablehlo_version, nb::callable device_kinds,
                          nb::callable open_device, nb::callable compile, nb::callable take_trace,
                          std::optional<nb::callable> processes) {
  pjrt::Host host{std::move(version), std::move(stablehlo_version), {}, {}, {}, {}};
  host.device_kinds = [function = share(device_kinds)] {
    return with_python([&] { return nb::cast<std::vector<std::string>>((*function)()); });
  };
  if (processes) {
    host.processes = [function = share(*processes)] {
      return with_python([&] { return nb::cast<std::pair<int, std::vector<int>>>((*function)()); });
    };
  }
  host.open_device = [function = share(open_device)](size_t device) {
    return with_python([&] { return nb::cast<std::shared_ptr<Queue>>((*function)(device)); });
  };
  host.compile = [function = share(compile)](std::string_view module, std::string_view options) {
    return with_python([&] { return read_compiled((*function)(to_bytes(module), to_bytes(options))); });
  };
  host.take_trace = [function = share(take_trace)] {
    return with_python([&] { return std::string(view_of((*function)())); });
  };
  return nb::capsule(pjrt::create_api(std::move(host)), "pjrt_c_api");
}

nb::capsule create_ffi_handler(nb::callable load) {
  auto hook = [function = share(load)](std::string_view payload, const std::vector<xla::HostArray>& arguments) {
    return with_python([&] {
      nb::list types;
      for (const xla::HostArray& argument : arguments)
        types.append(nb::make_tuple(argument.dtype->name, argument.shape));
      return nb::cast<std::shared_ptr<Executable>>((*function)(to_bytes(payload), types));
    });
  };
  return nb::capsule(xla::create_handler(hook));
}

Array array_of(nb::handle jax_array) {
  return pjrt::intercept_array([&] { jax_array.attr("unsafe_buffer_pointer")(); });
}

nb::object adopt(const Array& array, uintptr_t token, nb::callable upload) {
  nb::object uploaded;
  pjrt::substitute_array(array, reinterpret_cast<const void*>(token), [&] { uploaded = upload(); });
  return uploaded;
}

}  // namespace

void define_xla(nb::module_& module) {
  module.def("create_plugin", create_plugin, "version"_a, "stablehlo_version"_a, "device_kinds"_a, "open_device"_a,
             "compile"_a, "take_trace"_a, "processes"_a = nb::none());
  nb::class_<Network>(module, "Network").def(nb::new_(&create_network));
  module.def("create_ffi_handler", create_ffi_handler);
  module.def("forget_ffi_calls", xla::forget_loaded_calls);
  module.def("array_of", array_of);
  module.def("adopt", adopt);
  module.def("refuse_custom_calls", [] { ExitGate::close(ExitGate::Stage::kCustomCalls); }, WithoutGil());
  module.def("close_exit_gate", [] { ExitGate::close(ExitGate::Stage::kEverything); }, WithoutGil());
}

}  // namespace xpu::python
