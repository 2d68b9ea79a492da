#include "xla_plugin/executable.h"

#include <algorithm>
#include <cstring>

#include "xla_plugin/element_type.h"
#include "xla_plugin/memory.h"

struct PJRT_SerializedExecutable {
  std::string bytes;
};

namespace xpu::pjrt {
namespace {

// Then come the options' size as 8 bytes, the options, and the module.
constexpr std::string_view kMagic = "jax-xpu executable 1\n";

void serialize(PJRT_Executable_Serialize_Args& args) {
  const ExecutableInfo& info = *args.executable->info;
  uint64_t size = info.options.size();
  std::string header = std::string(kMagic).append(reinterpret_cast<const char*>(&size), sizeof(size));
  args.serialized_executable = new PJRT_SerializedExecutable{header + info.options + info.module};
  args.serialized_executable_deleter = [](PJRT_SerializedExecutable* serialized) { delete serialized; };
  set_text(args.serialized_executable->bytes, args.serialized_bytes, args.serialized_bytes_size);
}

void memory_kinds(auto& args) {
  args.memory_kinds = args.executable->info->memory_kinds.data();
  args.memory_kind_sizes = args.executable->info->memory_kind_sizes.data();
}

// XLA asks twice: for the size, and then for the bytes.
void optimized_program(PJRT_Executable_OptimizedProgram_Args& args) {
  const std::string& module = args.executable->info->local_module;
  if (module.empty()) throw Error(ErrorCode::kUnimplemented, "Platform xpu does not support this operation.");
  set_text("mlir", args.program->format, args.program->format_size);
  if (args.program->code) module.copy(args.program->code, args.program->code_size);
  args.program->code_size = module.size();
}

}  // namespace

TextList::TextList(std::vector<std::string> items) : texts(std::move(items)) {
  for (const std::string& text : texts) {
    data.push_back(text.data());
    sizes.push_back(text.size());
  }
}

ExecutableInfo::ExecutableInfo(const Compiled& compiled, std::string_view module, std::string_view options)
    : name(compiled.example->program().name),
      module(module),
      options(options),
      fingerprint(std::to_string(std::hash<std::string_view>()(module))),
      parameter_count(compiled.example->program().parameters.size()),
      memory_kinds(std::max(parameter_count, compiled.example->program().results.size()), kMemoryKind.data()),
      memory_kind_sizes(memory_kinds.size(), kMemoryKind.size()),
      device_count(compiled.devices.size()),
      parameter_shardings(compiled.parameter_shardings),
      result_shardings(compiled.result_shardings),
      local_module(compiled.local_module) {
  for (const TypedBuffer& result : compiled.example->program().results) {
    result_types.push_back(element_type_of(*result.type.dtype));
    result_ranks.push_back(result.type.shape.size());
    for (const Formula& size : result.type.shape) {
      if (!size.is_constant()) {
        throw Error(ErrorCode::kInvalidArgument, name + " has a result of dynamic shape. Use jax_xpu.compile for it.");
      }
      result_sizes.push_back(size.value());
    }
  }
}

Source deserialize(std::string_view serialized) {
  uint64_t size = 0;
  size_t header_size = kMagic.size() + sizeof(size);
  if (serialized.starts_with(kMagic) && serialized.size() >= header_size) {
    std::memcpy(&size, serialized.data() + kMagic.size(), sizeof(size));
    std::string_view rest = serialized.substr(header_size);
    if (size <= rest.size()) return {rest.substr(size), rest.substr(0, size)};
  }
  throw Error(ErrorCode::kInvalidArgument, "This is not an executable that this version of jax-xpu serialized.");
}

void define_executable_api(PJRT_Api& api) {
  define(api.PJRT_Executable_Destroy, [](auto& args) { delete args.executable; });
  define(api.PJRT_Executable_Name,
         [](auto& args) { set_text(args.executable->info->name, args.executable_name, args.executable_name_size); });
  define(api.PJRT_Executable_NumReplicas, [](auto& args) { args.num_replicas = 1; });
  define(api.PJRT_Executable_NumPartitions,
         [](auto& args) { args.num_partitions = args.executable->info->device_count; });
  define(api.PJRT_Executable_NumOutputs,
         [](auto& args) { args.num_outputs = args.executable->info->result_types.size(); });
  define(api.PJRT_Executable_SizeOfGeneratedCodeInBytes, [](auto& args) { args.size_in_bytes = -1; });  // unknown
  define(api.PJRT_Executable_Fingerprint, [](auto& args) {
    set_text(args.executable->info->fingerprint, args.executable_fingerprint, args.executable_fingerprint_size);
  });
  define(api.PJRT_Executable_OutputElementTypes, [](auto& args) {
    args.output_types = const_cast<PJRT_Buffer_Type*>(args.executable->info->result_types.data());
    args.num_output_types = args.executable->info->result_types.size();
  });
  define(api.PJRT_Executable_OutputDimensions, [](auto& args) {
    args.dims = args.executable->info->result_sizes.data();
    args.dim_sizes = args.executable->info->result_ranks.data();
    args.num_outputs = args.executable->info->result_ranks.size();
  });
  define(api.PJRT_Executable_OutputMemoryKinds, [](auto& args) {
    memory_kinds(args);
    args.num_outputs = args.executable->info->result_types.size();
  });
  define(api.PJRT_Executable_ParameterMemoryKinds, [](auto& args) {
    memory_kinds(args);
    args.num_parameters = args.executable->info->parameter_count;
  });
  define(api.PJRT_Executable_GetCompileOptions, [](auto& args) {
    set_text(args.executable->info->options, args.serialized_bytes, args.serialized_bytes_size);
    args.serialized_compile_options = nullptr;
    args.serialized_compile_options_deleter = [](PJRT_SerializedCompileOptions*) {};
  });
  define(api.PJRT_Executable_OptimizedProgram, optimized_program);
  define(api.PJRT_Executable_Serialize, serialize);
}

}  // namespace xpu::pjrt
