#include "xla_plugin/loaded_executable.h"

#include <algorithm>
#include <span>

#include "ffi/runtime/exit_gate.h"
#include "xla_plugin/buffer.h"
#include "xla_plugin/client.h"
#include "xla_plugin/event.h"

namespace xpu::pjrt {
namespace {

// XLA's DeviceAssignmentProto {replica_count: 1, computation_count: 1, computation_devices {replica_device_ids: [id]}}.
std::string device_assignment(size_t id) {
  std::string varint;
  for (; id >= 0x80; id >>= 7) varint += static_cast<char>(id | 0x80);
  varint += static_cast<char>(id);
  auto field = [](char number, const std::string& bytes) {
    return std::string{static_cast<char>(number << 3 | 2), static_cast<char>(bytes.size())} + bytes;
  };
  return "\x08\x01\x10\x01" + field(3, field(1, varint));
}

PJRT_LoadedExecutable* load(const PJRT_Client& client, Source source) {
  auto [executable, device] = client.host.compile(source.module, source.options);
  auto info = std::make_shared<ExecutableInfo>(executable->program(), source.module, source.options);
  return new PJRT_LoadedExecutable{executable, info, client.device(device), device_assignment(device)};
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

std::vector<Array> run(Executable& executable, std::span<PJRT_Buffer* const> buffers,
                       const PJRT_ExecuteOptions& given) {
  std::vector<Array> arguments;
  arguments.reserve(buffers.size());
  for (PJRT_Buffer* buffer : buffers) arguments.push_back(buffer->array());
  // These two come before donating, so that a call that is refused or interrupted there loses nothing.
  RunOptions options;
  options.symbols = executable.bind(arguments);
  executable.queue().wait_for_room();
  donate(executable.program(), buffers, given);
  return executable.run(std::move(arguments), std::move(options));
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
  if (args.num_devices != 1 || (args.execute_device && args.execute_device != loaded.device)) {
    throw Error(ErrorCode::kInvalidArgument, loaded.info->name + " runs only on the device it was compiled for.");
  }
  std::vector<Array> results;
  std::optional<Error> interruption = interruption_of(
      [&] { results = run(*loaded.executable, {args.argument_lists[0], args.num_args}, *args.options); });
  const std::vector<TypedBuffer>& declared = loaded.executable->program().results;
  for (size_t index = 0; index < declared.size(); ++index) {
    args.output_lists[0][index] = interruption ? unmade_result(loaded.device, declared[index].type, *interruption)
                                               : new PJRT_Buffer(loaded.device, std::move(results[index]));
  }
  // JAX watches this event for the call's effects, which are all on the host, and have happened by now.
  if (args.device_complete_events) args.device_complete_events[0] = new PJRT_Event;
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
    args.addressable_devices = &args.executable->device;
    args.num_addressable_devices = 1;
  });
  define(api.PJRT_LoadedExecutable_AddressableDeviceLogicalIds, [](auto& args) {
    args.addressable_device_logical_ids = &args.executable->logical_ids;
    args.num_addressable_device_logical_ids = 1;
  });
  define(api.PJRT_LoadedExecutable_GetDeviceAssignment, [](auto& args) {
    set_text(args.executable->device_assignment, args.serialized_bytes, args.serialized_bytes_size);
    args.serialized_device_assignment = nullptr;
    args.serialized_device_assignment_deleter = [](PJRT_DeviceAssignmentSerialized*) {};
  });
}

}  // namespace xpu::pjrt
