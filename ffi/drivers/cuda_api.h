// The part of CUDA's driver API (12.0 and later) that the rig uses.
// tests/drivers/test_declarations.py checks each function, and each name in a trailing comment, against cuda.h.
#pragma once

#include <cstddef>
#include <cstdint>

#include "ffi/drivers/library.h"

namespace xpu::cu {

using Result = int;
using Handle = void*;
using Address = void*;  // CUdeviceptr is a 64-bit integer, which is passed as a pointer is

constexpr Result kSuccess = 0;               // CUDA_SUCCESS
constexpr Result kOutOfMemory = 2;           // CUDA_ERROR_OUT_OF_MEMORY
constexpr Result kNotReady = 600;            // CUDA_ERROR_NOT_READY
constexpr Result kIllegalAddress = 700;      // CUDA_ERROR_ILLEGAL_ADDRESS
constexpr Result kAssertionFailed = 710;     // CUDA_ERROR_ASSERT
constexpr Result kStackError = 714;          // CUDA_ERROR_HARDWARE_STACK_ERROR
constexpr Result kIllegalInstruction = 715;  // CUDA_ERROR_ILLEGAL_INSTRUCTION
constexpr Result kMisalignedAddress = 716;   // CUDA_ERROR_MISALIGNED_ADDRESS
constexpr Result kLaunchFailed = 719;        // CUDA_ERROR_LAUNCH_FAILED

constexpr int kMaxThreadsPerBlock = 1;    // CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK
constexpr int kWarpSize = 10;             // CU_DEVICE_ATTRIBUTE_WARP_SIZE
constexpr int kMultiprocessorCount = 16;  // CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT
constexpr int kCapabilityMajor = 75;      // CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR
constexpr int kCapabilityMinor = 76;      // CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR
constexpr int kMaxSharedMemory = 97;      // CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN

constexpr int kFunctionMaxThreads = 0;          // CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK
constexpr int kFunctionStaticSharedBytes = 1;   // CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES
constexpr int kFunctionLocalBytes = 3;          // CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES
constexpr int kFunctionDynamicSharedBytes = 8;  // CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
constexpr int kPreferShared = 1;                // CU_FUNC_CACHE_PREFER_SHARED

constexpr unsigned kStreamNonBlocking = 1;  // CU_STREAM_NON_BLOCKING
constexpr unsigned kEventTimed = 0;         // CU_EVENT_DEFAULT
constexpr unsigned kEventUntimed = 2;       // CU_EVENT_DISABLE_TIMING

struct KernelNode {  // CUDA_KERNEL_NODE_PARAMS_v2
  Handle func;
  unsigned gridDimX;
  unsigned gridDimY;
  unsigned gridDimZ;
  unsigned blockDimX;
  unsigned blockDimY = 1;
  unsigned blockDimZ = 1;
  unsigned sharedMemBytes;
  void** kernelParams;
  void** extra = nullptr;
  Handle kern = nullptr;
  Handle ctx = nullptr;
};

struct Api {
  Library library;
  XPU_SYMBOL(Result, cuInit, unsigned flags);
  XPU_SYMBOL(Result, cuDriverGetVersion, int* version);
  XPU_SYMBOL(Result, cuGetErrorString, Result result, const char** text);

  XPU_SYMBOL(Result, cuDeviceGetCount, int* count);
  XPU_SYMBOL(Result, cuDeviceGet, int* device, int ordinal);
  XPU_SYMBOL(Result, cuDeviceGetName, char* name, int capacity, int device);
  XPU_SYMBOL(Result, cuDeviceGetPCIBusId, char* address, int capacity, int device);
  XPU_SYMBOL(Result, cuDeviceGetAttribute, int* value, int attribute, int device);
  XPU_SYMBOL(Result, cuDeviceTotalMem_v2, size_t* bytes, int device);
  XPU_SYMBOL(Result, cuDevicePrimaryCtxRetain, Handle* context, int device);
  XPU_SYMBOL(Result, cuDevicePrimaryCtxRelease_v2, int device);
  XPU_SYMBOL(Result, cuCtxSetCurrent, Handle context);

  XPU_SYMBOL(Result, cuStreamCreate, Handle* stream, unsigned flags);
  XPU_SYMBOL(Result, cuStreamDestroy_v2, Handle stream);
  XPU_SYMBOL(Result, cuStreamWaitEvent, Handle stream, Handle event, unsigned flags);
  XPU_SYMBOL(Result, cuStreamSynchronize, Handle stream);
  XPU_SYMBOL(Result, cuEventCreate, Handle* event, unsigned flags);
  XPU_SYMBOL(Result, cuEventDestroy_v2, Handle event);
  XPU_SYMBOL(Result, cuEventRecord, Handle event, Handle stream);
  XPU_SYMBOL(Result, cuEventQuery, Handle event);
  XPU_SYMBOL(Result, cuEventSynchronize, Handle event);
  XPU_SYMBOL(Result, cuEventElapsedTime, float* milliseconds, Handle start, Handle end);

  XPU_SYMBOL(Result, cuMemAlloc_v2, Address* address, size_t bytes);
  XPU_SYMBOL(Result, cuMemFree_v2, Address address);
  XPU_SYMBOL(Result, cuMemAllocHost_v2, void** address, size_t bytes);
  XPU_SYMBOL(Result, cuMemFreeHost, void* address);
  XPU_SYMBOL(Result, cuMemcpyAsync, Address target, const void* source, size_t bytes, Handle stream);
  XPU_SYMBOL(Result, cuMemsetD8Async, Address target, uint8_t value, size_t count, Handle stream);
  XPU_SYMBOL(Result, cuMemsetD16Async, Address target, uint16_t value, size_t count, Handle stream);
  XPU_SYMBOL(Result, cuMemsetD32Async, Address target, uint32_t value, size_t count, Handle stream);

  XPU_SYMBOL(Result, cuModuleLoadData, Handle* module, const void* image);
  XPU_SYMBOL(Result, cuModuleUnload, Handle module);
  XPU_SYMBOL(Result, cuModuleGetFunction, Handle* function, Handle module, const char* name);
  XPU_SYMBOL(Result, cuFuncGetAttribute, int* value, int attribute, Handle function);
  XPU_SYMBOL(Result, cuFuncSetAttribute, Handle function, int attribute, int value);
  XPU_SYMBOL(Result, cuFuncSetCacheConfig, Handle function, int config);
  XPU_OPTIONAL_SYMBOL(Result, cuFuncGetParamInfo, Handle function, size_t index, size_t* offset, size_t* bytes);
  XPU_SYMBOL(Result, cuLaunchKernel, Handle function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
             unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes, Handle stream,
             void** arguments, void** extra);

  XPU_SYMBOL(Result, cuGraphCreate, Handle* graph, unsigned flags);
  XPU_SYMBOL(Result, cuGraphDestroy, Handle graph);
  XPU_SYMBOL(Result, cuGraphAddKernelNode_v2, Handle* node, Handle graph, const Handle* predecessors, size_t count,
             const KernelNode* launch);
  XPU_SYMBOL(Result, cuGraphInstantiateWithFlags, Handle* executable, Handle graph, unsigned long long flags);
  XPU_SYMBOL(Result, cuGraphExecDestroy, Handle executable);
  XPU_SYMBOL(Result, cuGraphExecKernelNodeSetParams_v2, Handle executable, Handle node, const KernelNode* launch);
  XPU_SYMBOL(Result, cuGraphLaunch, Handle executable, Handle stream);
};

}  // namespace xpu::cu
