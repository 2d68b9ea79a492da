// Drives the PJRT entry points as XLA does, from many threads.
#include <pjrt_c_api.h>

#include <utility>

#include "tests/native/rig.h"
#include "xla_plugin/plugin.h"

namespace xpu::test {
namespace {

constexpr int64_t kCount = 20'000;  // enough for callbacks to come from the waiter's thread

Rig* current_rig = nullptr;

pjrt::Compiled compile_donating_chain(std::string_view, std::string_view) {
  Program program = current_rig->chain(5);
  program.results[0].type.shape = {kCount};
  program.donated = {0};
  return pjrt::Compiled::alone(current_rig->load(std::move(program)), 0);
}

const PJRT_Api& api() {
  auto kinds = [] { return std::vector<std::string>{"fake"}; };
  auto open = [](size_t) { return current_rig->queue; };
  static const PJRT_Api* created = pjrt::create_api({"test", {1, 0, 0}, kinds, open, compile_donating_chain, {}});
  return *created;
}

// Gives the arguments back, with their outputs.
template <typename Args, typename Fill>
Args call(PJRT_Error* (*entry)(Args*), Fill fill) {
  Args args{};
  fill(args);
  EXPECT(entry(&args) == nullptr);
  return args;
}

void await(PJRT_Event* event) {
  auto promise = std::make_unique<std::promise<void>>();
  std::future<void> done = promise->get_future();
  call(api().PJRT_Event_OnReady, [&](auto& args) {
    args.event = event;
    args.user_arg = promise.release();
    args.callback = [](PJRT_Error* error, void* user) {
      EXPECT(error == nullptr);
      std::unique_ptr<std::promise<void>>(static_cast<std::promise<void>*>(user))->set_value();
    };
  });
  call(api().PJRT_Event_Destroy, [&](auto& args) { args.event = event; });
  done.wait();
}

void destroy(PJRT_Buffer* buffer) {
  call(api().PJRT_Buffer_Destroy, [&](auto& args) { args.buffer = buffer; });
}

PJRT_Buffer* put(PJRT_Device* device, const Values& values) {
  auto uploaded = call(api().PJRT_Client_BufferFromHostBuffer, [&](auto& args) {
    args.device = device;
    args.data = values.data();
    args.type = PJRT_Buffer_Type_S32;
    args.dims = &kCount;
    args.num_dims = 1;
  });
  await(uploaded.done_with_host_buffer);
  return uploaded.buffer;
}

PJRT_Buffer* execute(PJRT_LoadedExecutable* executable, PJRT_Buffer* argument) {
  PJRT_ExecuteOptions options{};
  PJRT_Buffer* result = nullptr;
  PJRT_Buffer* const* arguments = &argument;
  PJRT_Buffer** results = &result;
  call(api().PJRT_LoadedExecutable_Execute, [&](auto& args) {
    args.executable = executable;
    args.options = &options;
    args.num_devices = args.num_args = 1;
    args.argument_lists = &arguments;
    args.output_lists = &results;
  });
  return result;
}

TEST(buffers_are_donated_and_destroyed_while_they_are_read) {
  current_rig = &rig;
  PJRT_Client* client = call(api().PJRT_Client_Create, [](auto&) {}).client;
  PJRT_Device* device = call(api().PJRT_Client_Devices, [&](auto& args) { args.client = client; }).devices[0];
  PJRT_Program program{};
  program.format = "mlir";
  program.format_size = 4;
  PJRT_LoadedExecutable* executable = call(api().PJRT_Client_Compile, [&](auto& args) {
                                        args.client = client;
                                        args.program = &program;
                                      }).executable;
  on_eight_threads([&](int thread) {
    PJRT_Buffer* buffer = put(device, counting(kCount, thread));
    for (int step = 0; step < 3; ++step) {
      Values host(kCount);
      auto download = call(api().PJRT_Buffer_ToHostBuffer, [&](auto& args) {
        args.src = buffer;
        args.dst = host.data();
        args.dst_size = kCount * sizeof(int32_t);
      });
      destroy(std::exchange(buffer, execute(executable, buffer)));
      await(download.event);
      EXPECT(host == counting(kCount, thread + 5 * step));
    }
    destroy(buffer);
  });
  call(api().PJRT_LoadedExecutable_Destroy, [&](auto& args) { args.executable = executable; });
  call(api().PJRT_Client_Destroy, [&](auto& args) { args.client = client; });
}

}  // namespace
}  // namespace xpu::test
