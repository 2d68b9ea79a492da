#include "xla_plugin/loaded_executable.h"

#include <algorithm>
#include <span>

#include "ffi/runtime/exit_gate.h"
#include "xla_plugin/buffer.h"
#include "xla_plugin/client.h"
#include "xla_plugin/event.h"

namespace xpu::pjrt {
namespace {

std::string varint(size_t number) {
  std::string bytes;
  for (; number >= 0x80; number >>= 7) bytes += static_cast<char>(number | 0x80);
  return bytes + static_cast<char>(number);
}

// XLA's DeviceAssignmentProto {replica_count: 1, computation_count: n, computation_devices {replica_device_ids: [id]}}.
std::string device_assignment(const std::vector<size_t>& ids) {
  auto field = [](size_t number, const std::string& bytes) {
    return varint(number << 3 | 2) + varint(bytes.size()) + bytes;
  };
  std::string proto = "\x08\x01\x10";
  proto += varint(ids.size());
  for (size_t id : ids) proto += field(3, field(1, varint(id)));
  return proto;
}

PJRT_LoadedExecutable* load(const PJRT_Client& client, Source source) {
  Compiled compiled = client.host.compile(source.module, source.options);
  auto info = std::make_shared<ExecutableInfo>(compiled, source.module, source.options);
  std::unique_ptr<PJRT_LoadedExecutable> loaded(
      new PJRT_LoadedExecutable{compiled.team, info, device_assignment(compiled.devices)});
  for (size_t rank : compiled.team->local_ranks()) {
    loaded->devices.push_back(client.device(compiled.devices[rank]));
    loaded->logical_ids.push_back({0, static_cast<int>(rank)});
  }
  return loaded.release();
}

void compile(PJRT_Client_Compile_Args& args) {
  const PJRT_Program& program = *args.program;
  if (std::string_view(program.format, program.format_size) != "mlir") {
    throw Error(ErrorCode::kInvalidArgument, "Platform xpu compiles StableHLO, not HLO.");
  }
  args.executable =
      load(*args.client, {{program.code, program.code_size}, {args.compile_options, args.compile_options_size}});
}

void deserialize_and_load(PJRT_Executable_DeserializeAndLoad_Args& args) {
  Source source = deserialize({args.serialized_executable, args.serialized_executable_size});
  if (args.overridden_serialized_compile_options_size > 0) {
    source.options = {args.overridden_serialized_compile_options, args.overridden_serialized_compile_options_size};
  }
  args.loaded_executable = load(*args.client, source);
}

void donate(const Program& program, std::span<PJRT_Buffer* const> buffers, const PJRT_ExecuteOptions& options) {
  std::span kept(options.non_donatable_input_indices, options.num_non_donatable_input_indices);
  for (size_t index : program.donated) {
    if (std::ranges::find(kept, static_cast<int64_t>(index)) == kept.end()) buffers[index]->drop_memory();
  }
}

std::vector<std::vector<Array>> run(const Team& team, const PJRT_LoadedExecutable_Execute_Args& args) {
  auto buffers_of = [&](size_t device) { return std::span(args.argument_lists[device], args.num_args); };
  std::vector<Team::Call> calls(args.num_devices);
  for (size_t device = 0; device < calls.size(); ++device) {
    auto& [arguments, options] = calls[device];
    arguments.reserve(args.num_args);
    for (PJRT_Buffer* buffer : buffers_of(device)) arguments.push_back(buffer->array());
    // These two come before donating, so that a call that is refused or interrupted there loses nothing.
    options.symbols = team.local(device).bind(arguments);
    team.local(device).queue().wait_for_room();
  }
  for (size_t device = 0; device < calls.size(); ++device) {
    donate(team.local(device).program(), buffers_of(device), *args.options);
  }
  return team.run(std::move(calls));
}

PJRT_Buffer* unmade_result(PJRT_Device* device, const ArrayType& type, const Error& reason) {
  Shape shape;
  for (const Formula& size : type.shape) shape.push_back(size.value());
  return new PJRT_Buffer(device, *type.dtype, std::move(shape), reason);
}

void execute(PJRT_LoadedExecutable_Execute_Args& args) {
  ExitGate::Pass pass;
  PJRT_LoadedExecutable& loaded = *args.executable;
  if (loaded.is_deleted) throw Error(ErrorCode::kInvalidArgument, loaded.info->name + " has been deleted.");
  bool is_elsewhere = args.execute_device && args.execute_device != loaded.devices.at(0);
  if (args.num_devices != loaded.devices.size() || is_elsewhere) {
    throw Error(ErrorCode::kInvalidArgument, loaded.info->name + " runs only on the devices it was compiled for.");
  }
  std::vector<std::vector<Array>> results;
  std::optional<Error> interruption = interruption_of([&] { results = run(*loaded.team, args); });
  for (size_t device = 0; device < args.num_devices; ++device) {
    PJRT_Device* owner = loaded.devices[device];
    const std::vector<TypedBuffer>& declared = loaded.team->local(device).program().results;
    for (size_t index = 0; index < declared.size(); ++index) {
      args.output_lists[device][index] = interruption ? unmade_result(owner, declared[index].type, *interruption)
                                                      : new PJRT_Buffer(owner, std::move(results[device][index]));
    }
    // JAX watches this event for the call's effects, which are all on the host, and have happened by now.
    if (args.device_complete_events) args.device_complete_events[device] = new PJRT_Event;
  }
}

}  // namespace

void define_loaded_executable_api(PJRT_Api& api) {
  define(api.PJRT_Client_Compile, compile);
  define(api.PJRT_Executable_DeserializeAndLoad, deserialize_and_load);
  define(api.PJRT_LoadedExecutable_Execute, execute);
  define(api.PJRT_LoadedExecutable_Destroy, [](auto& args) { delete args.executable; });
  define(api.PJRT_LoadedExecutable_Delete, [](auto& args) { args.executable->is_deleted = true; });
  define(api.PJRT_LoadedExecutable_IsDeleted, [](auto& args) { args.is_deleted = args.executable->is_deleted; });
  define(api.PJRT_LoadedExecutable_GetExecutable,
         [](auto& args) { args.executable = new PJRT_Executable{args.loaded_executable->info}; });
  define(api.PJRT_LoadedExecutable_Fingerprint, [](auto& args) {
    set_text(args.executable->info->fingerprint, args.executable_fingerprint, args.executable_fingerprint_size);
  });
  define(api.PJRT_LoadedExecutable_AddressableDevices, [](auto& args) {
    args.addressable_devices = args.executable->devices.data();
    args.num_addressable_devices = args.executable->devices.size();
  });
  define(api.PJRT_LoadedExecutable_AddressableDeviceLogicalIds, [](auto& args) {
    args.addressable_device_logical_ids = args.executable->logical_ids.data();
    args.num_addressable_device_logical_ids = args.executable->logical_ids.size();
  });
  define(api.PJRT_LoadedExecutable_GetDeviceAssignment, [](auto& args) {
    set_text(args.executable->device_assignment, args.serialized_bytes, args.serialized_bytes_size);
    args.serialized_device_assignment = nullptr;
    args.serialized_device_assignment_deleter = [](PJRT_DeviceAssignmentSerialized*) {};
  });
}

}  // namespace xpu::pjrt
