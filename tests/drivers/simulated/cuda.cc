// libcuda over the simulated device, declared by NVIDIA's own header.
#include <cuda.h>

#include "tests/drivers/simulated/device.h"

using namespace simulated;

namespace {

struct Function {
  std::string name;
  unsigned shared_limit = 48 << 10;
};

using Module = std::deque<Function>;
using Graph = std::vector<Launch>;

struct Event {
  bool is_timed;
  std::shared_ptr<uint64_t> time;  // of its last recording; 0 while that is pending
};

thread_local CUcontext current = nullptr;

template <typename Action>
CUresult in_context(Action action) {
  if (!current) return CUDA_ERROR_INVALID_CONTEXT;
  action();
  return CUDA_SUCCESS;
}

template <typename Action>
CUresult anywhere(Action action) {
  action();
  return CUDA_SUCCESS;
}

CUresult enqueue(CUstream stream, std::function<void()> run) {
  return in_context([&] { as<Queue>(stream).add({std::move(run)}); });
}

template <typename Value>
CUresult fill(CUdeviceptr target, Value value, size_t count, CUstream stream) {
  rule(target % sizeof value == 0, "a fill is aligned");
  return enqueue(stream, filling(reinterpret_cast<void*>(target), &value, sizeof value, count * sizeof value));
}

Launch bind(CUfunction handle, std::array<uint32_t, 3> groups, unsigned shared_bytes, void** arguments) {
  const Function& function = as<Function>(handle);
  rule(shared_bytes <= function.shared_limit, "more than 48 KB of shared memory needs an opt-in");
  Launch launch{function.name, {}, groups};
  for (size_t index = 0; index < kParameters.at(function.name).size(); ++index) launch.set(index, arguments[index]);
  return launch;
}

Launch bind(const CUDA_KERNEL_NODE_PARAMS* node) {
  rule(node->blockDimY == 1 && node->blockDimZ == 1 && !node->extra && !node->kern, "a node's other fields are set");
  return bind(node->func, {node->gridDimX, node->gridDimY, node->gridDimZ}, node->sharedMemBytes, node->kernelParams);
}

CUresult await(CUevent event, bool block) {
  const auto is_done = [&] { return *as<Event>(event).time != 0; };
  return Queue::run_until(is_done, block) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

}  // namespace

CUresult cuInit(unsigned) { return CUDA_SUCCESS; }
CUresult cuDriverGetVersion(int* version) {
  return anywhere([&] { *version = CUDA_VERSION; });
}
CUresult cuGetErrorString(CUresult, const char** text) {
  return anywhere([&] { *text = "simulated error"; });
}
CUresult cuDeviceGetCount(int* count) {
  return anywhere([&] { *count = 1; });
}
CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return anywhere([&] { *device = ordinal; });
}
CUresult cuDeviceGetName(char* name, int, CUdevice) {
  return anywhere([&] { std::strcpy(name, "Simulated"); });
}
CUresult cuDeviceGetPCIBusId(char* id, int, CUdevice) {
  return anywhere([&] { std::strcpy(id, "0000:01:00.0"); });
}
CUresult cuDeviceTotalMem(size_t* bytes, CUdevice) {
  return anywhere([&] { *bytes = kMemoryBytes; });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
  const std::map<CUdevice_attribute, int> values = {
      {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 1024},
      {CU_DEVICE_ATTRIBUTE_WARP_SIZE, 32},
      {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 132},
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 9},
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 0},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, kLocalMemoryBytes}};
  return anywhere([&] { *value = values.at(attribute); });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) {
  static int primary;
  return anywhere([&] { give(context, &primary); });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice) { return CUDA_SUCCESS; }
CUresult cuCtxSetCurrent(CUcontext context) {
  return anywhere([&] { current = context; });
}
CUresult cuStreamCreate(CUstream* stream, unsigned) {
  return in_context([&] { give(stream, new Queue); });
}
CUresult cuStreamDestroy(CUstream stream) {
  return in_context([&] { delete &as<Queue>(stream); });
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) {
  const auto has_happened = [time = as<Event>(event).time] { return *time != 0; };
  return in_context([&] { as<Queue>(stream).add({[] {}, true, has_happened}); });
}

CUresult cuStreamSynchronize(CUstream stream) {
  bool is_done = false;
  const CUresult result = enqueue(stream, [&] { is_done = true; });
  Queue::run_until([&] { return is_done; }, result == CUDA_SUCCESS);
  return result;
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  return in_context([&] { give(event, new Event{!(flags & CU_EVENT_DISABLE_TIMING), nullptr}); });
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  return enqueue(stream, [time = as<Event>(event).time = std::make_shared<uint64_t>(0)] { *time = now(); });
}

CUresult cuEventElapsedTime(float* milliseconds, CUevent from, CUevent to) {
  const Event &start = as<Event>(from), &end = as<Event>(to);
  rule(start.is_timed && end.is_timed && *start.time && *end.time, "both events are timed and done");
  return anywhere([&] { *milliseconds = (*end.time - *start.time) / 1e6; });
}

CUresult cuEventDestroy(CUevent event) {
  return anywhere([&] { delete &as<Event>(event); });
}
CUresult cuEventQuery(CUevent event) { return await(event, false); }
CUresult cuEventSynchronize(CUevent event) { return await(event, true); }

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  if (bytes > kMemoryBytes) return CUDA_ERROR_OUT_OF_MEMORY;
  return in_context([&] { give(address, allocate(bytes)); });
}

CUresult cuMemFree(CUdeviceptr address) {
  return in_context([&] { std::free(&as<char>(address)); });
}
CUresult cuMemAllocHost(void** address, size_t bytes) {
  return in_context([&] { *address = allocate(bytes); });
}
CUresult cuMemFreeHost(void* address) {
  return in_context([&] { std::free(address); });
}

CUresult cuMemcpyAsync(CUdeviceptr target, CUdeviceptr source, size_t bytes, CUstream stream) {
  rule(target + bytes <= source || source + bytes <= target, "a copy does not overlap");
  return enqueue(stream, [=] { std::memcpy(&as<char>(target), &as<char>(source), bytes); });
}

CUresult cuMemsetD8Async(CUdeviceptr at, uint8_t value, size_t n, CUstream stream) {
  return fill(at, value, n, stream);
}
CUresult cuMemsetD16Async(CUdeviceptr at, uint16_t value, size_t n, CUstream stream) {
  return fill(at, value, n, stream);
}
CUresult cuMemsetD32Async(CUdeviceptr at, uint32_t value, size_t n, CUstream stream) {
  return fill(at, value, n, stream);
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  if (std::memcmp(image, "\177ELF", 4) != 0) return CUDA_ERROR_INVALID_IMAGE;
  return in_context([&] { give(module, new Module); });
}

CUresult cuModuleUnload(CUmodule module) {
  return in_context([&] { delete &as<Module>(module); });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  if (!kParameters.contains(name)) return CUDA_ERROR_NOT_FOUND;
  return in_context([&] { give(function, &as<Module>(module).emplace_back(Function{name})); });
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction) {
  return in_context([&] { *value = attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? 128 : 0; });
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) return CUDA_ERROR_INVALID_VALUE;
  return in_context([&] { as<Function>(function).shared_limit = value; });
}

CUresult cuFuncSetCacheConfig(CUfunction, CUfunc_cache) { return CUDA_SUCCESS; }

CUresult cuLaunchKernel(CUfunction function, unsigned x, unsigned y, unsigned z, unsigned, unsigned, unsigned,
                        unsigned shared_bytes, CUstream stream, void** arguments, void**) {
  return enqueue(stream, bind(function, {x, y, z}, shared_bytes, arguments));
}

CUresult cuGraphCreate(CUgraph* graph, unsigned) {
  return in_context([&] { give(graph, new Graph); });
}
CUresult cuGraphDestroy(CUgraph graph) {
  return in_context([&] { delete &as<Graph>(graph); });
}
CUresult cuGraphExecDestroy(CUgraphExec graph) {
  return in_context([&] { delete &as<Graph>(graph); });
}

// A node is its position, from 1.
CUresult cuGraphAddKernelNode(CUgraphNode* node, CUgraph handle, const CUgraphNode* predecessors, size_t count,
                              const CUDA_KERNEL_NODE_PARAMS* launch) {
  Graph& graph = as<Graph>(handle);
  rule(graph.empty() || (count == 1 && reinterpret_cast<size_t>(*predecessors) == graph.size()), "nodes form a chain");
  graph.push_back(bind(launch));
  return in_context([&] { *node = reinterpret_cast<CUgraphNode>(graph.size()); });
}

CUresult cuGraphInstantiate(CUgraphExec* executable, CUgraph graph, unsigned long long) {
  return in_context([&] { give(executable, new Graph(as<Graph>(graph))); });
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec graph, CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS* launch) {
  return in_context([&] { as<Graph>(graph).at(reinterpret_cast<size_t>(node) - 1) = bind(launch); });
}

CUresult cuGraphLaunch(CUgraphExec graph, CUstream stream) {
  return enqueue(stream, [launches = as<Graph>(graph)] {
    for (const Launch& launch : launches) launch();
  });
}
