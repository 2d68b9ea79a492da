// The measuring rig: our kernels on an NVIDIA GPU, beside XLA:GPU in the same process.
#include <algorithm>
#include <cstring>

#include "ffi/drivers/cuda_module.h"
#include "ffi/drivers/staged_device.h"

namespace xpu {
namespace {

using cu::Api;
using cu::Context;
using cu::Handle;

class CudaEvent : public Event {
 public:
  CudaEvent(std::shared_ptr<Context> context, Owned event) : context_(std::move(context)), event_(std::move(event)) {}

  bool is_done() override {
    context_->enter();
    const cu::Result result = context_->api.cuEventQuery(event_.get());
    if (result == cu::kNotReady) return false;
    check(context_->api, result, "finish the queued work");
    return true;
  }

  void wait() override {
    context_->enter();
    check(context_->api, context_->api.cuEventSynchronize(event_.get()), "finish the queued work");
  }

  void* handle() const override { return event_.get(); }

 protected:
  std::shared_ptr<Context> context_;
  Owned event_;
};

class Mark final : public CudaEvent {
 public:
  using CudaEvent::CudaEvent;
  ~Mark() override { context_->return_mark(std::move(event_)); }

  Interval interval() override { throw Error(ErrorCode::kInternal, "Only a timed launch has an interval."); }
};

class TimedEvent final : public CudaEvent {
 public:
  TimedEvent(std::shared_ptr<Context> context, Handle origin, Owned start, Owned end)
      : CudaEvent(std::move(context), std::move(end)), origin_(origin), start_(std::move(start)) {}

  // CUDA answers in single precision, so the duration is read apart from the large distance to the origin.
  Interval interval() override {
    context_->enter();
    const uint64_t start = nanoseconds(origin_, start_.get());
    return {start, start + nanoseconds(start_.get(), event_.get())};
  }

 private:
  uint64_t nanoseconds(Handle from, Handle to) const {
    float milliseconds = 0;
    check(context_->api, context_->api.cuEventElapsedTime(&milliseconds, from, to), "read a timestamp");
    return static_cast<uint64_t>(static_cast<double>(milliseconds) * 1e6);
  }

  Handle origin_;
  Owned start_;
};

class CudaDevice final : public StagedDevice {
 public:
  CudaDevice(const Api& api, int device) : context_(std::make_shared<Context>(api, device)), api_(context_->api) {
    context_->enter();
    check(api_, api_.cuStreamCreate(stream_.out(), cu::kStreamNonBlocking), "create a stream");
    check(api_, api_.cuStreamCreate(copy_stream_.out(), cu::kStreamNonBlocking), "create a stream");
    check(api_, api_.cuEventCreate(origin_.out(), cu::kEventTimed), "create an event");
    record_event(origin_);
  }

  ~CudaDevice() override {
    context_->enter();
    api_.cuStreamSynchronize(copy_stream_.get());
    close();
  }

  void* allocate(size_t bytes) override {
    context_->enter();
    void* address = nullptr;
    const cu::Result result = api_.cuMemAlloc_v2(&address, bytes);
    if (result == cu::kOutOfMemory) return nullptr;
    check(api_, result, "allocate memory");
    return address;
  }

  void free(void* address) override {
    context_->enter();
    api_.cuMemFree_v2(address);  // fails only on a lost device, which the next call reports
  }

  std::unique_ptr<Module> build(const ModuleSource& source) override {
    return cu::load_module(context_, source.code);
  }

  void copy(void* target, const void* source, size_t bytes) override {
    context_->enter();
    check(api_, api_.cuMemcpyAsync(target, source, bytes, stream_.get()), "copy memory");
  }

  void fill(void* target, std::string_view pattern, size_t bytes) override {
    while (pattern.size() > 1 && pattern.starts_with(pattern.substr(pattern.size() / 2))) {
      pattern.remove_suffix(pattern.size() / 2);
    }
    if (pattern.size() <= 4) return fill_narrow(target, pattern, bytes);

    // CUDA has no wider fill: write the pattern once, and double it.
    char* start = static_cast<char*>(target);
    for (size_t offset = 0; offset < pattern.size(); offset += 4)
      fill_narrow(start + offset, pattern.substr(offset, 4), 4);
    for (size_t done = pattern.size(); done < bytes; done *= 2) copy(start + done, start, std::min(done, bytes - done));
  }

  void launch(const Launch& launch) override {
    context_->enter();
    const cu::KernelNode node = cu::describe(launch, pointers_);
    check_launch(api_,
                 api_.cuLaunchKernel(node.func, node.gridDimX, node.gridDimY, node.gridDimZ, node.blockDimX, 1, 1,
                                     node.sharedMemBytes, stream_.get(), node.kernelParams, nullptr),
                 launch);
  }

  std::unique_ptr<Graph> record(std::span<const Launch> launches) override {
    return cu::record_graph(context_, stream_.get(), launches);
  }

  void* allocate_pinned(size_t bytes) override {
    context_->enter();
    void* address = nullptr;
    const cu::Result result = api_.cuMemAllocHost_v2(&address, bytes);
    if (result == cu::kOutOfMemory) return nullptr;
    check(api_, result, "allocate pinned memory");
    return address;
  }

  void free_pinned(void* address) override {
    context_->enter();
    api_.cuMemFreeHost(address);
  }

  const void* family() const override { return reinterpret_cast<const void*>(api_.cuInit); }

  // The rig has one GPU, opened several times.
  bool can_read(const Device& peer) const override {
    return static_cast<const CudaDevice&>(peer).context_->device == context_->device;
  }

  void wait_for(const Event& event) override { hold_back(stream_, event); }

  std::unique_ptr<Event> transfer(std::span<const Transfer> copies, std::span<const Event* const> after) override {
    context_->enter();
    for (const Event* event : after) hold_back(copy_stream_, *event);
    for (const auto& [target, source, bytes] : copies) {
      check(api_, api_.cuMemcpyAsync(target, source, bytes, copy_stream_.get()), "copy memory");
    }
    return signal_from(copy_stream_);
  }

 private:
  void hold_back(const Owned& stream, const Event& event) {
    context_->enter();
    check(api_, api_.cuStreamWaitEvent(stream.get(), event.handle(), 0), "queue a wait");
  }

  std::unique_ptr<Event> signal() override { return signal_from(stream_); }

  std::unique_ptr<Event> signal_from(const Owned& stream) {
    context_->enter();
    Owned event = context_->take_mark();
    check(api_, api_.cuEventRecord(event.get(), stream.get()), "record an event");
    return std::make_unique<Mark>(context_, std::move(event));
  }

  std::unique_ptr<Event> launch_and_signal(const Launch& timed) override {
    context_->enter();
    Owned start = context_->create_event(cu::kEventTimed);
    Owned end = context_->create_event(cu::kEventTimed);
    record_event(start);
    launch(timed);
    record_event(end);
    return std::make_unique<TimedEvent>(context_, origin_.get(), std::move(start), std::move(end));
  }

  void record_event(const Owned& event) {
    check(api_, api_.cuEventRecord(event.get(), stream_.get()), "record an event");
  }

  void fill_narrow(void* target, std::string_view pattern, size_t bytes) {
    context_->enter();
    uint32_t value = 0;
    std::memcpy(&value, pattern.data(), pattern.size());
    const size_t count = bytes / pattern.size();
    switch (pattern.size()) {
      case 1:
        return check(api_, api_.cuMemsetD8Async(target, value, count, stream_.get()), "fill memory");
      case 2:
        return check(api_, api_.cuMemsetD16Async(target, value, count, stream_.get()), "fill memory");
      default:
        return check(api_, api_.cuMemsetD32Async(target, value, count, stream_.get()), "fill memory");
    }
  }

  std::shared_ptr<Context> context_;
  const Api& api_;
  Owned stream_{api_.cuStreamDestroy_v2};
  Owned copy_stream_{api_.cuStreamDestroy_v2};
  Owned origin_{api_.cuEventDestroy_v2};  // time 0 of `Event::interval`
  std::vector<void*> pointers_;  // kept, so that a launch allocates nothing
};

class CudaDriver final : public Driver {
 public:
  explicit CudaDriver(const std::string& library) : api_{Library(library)} {
    if (const cu::Result result = api_.cuInit(0); result != cu::kSuccess) {
      throw Error(ErrorCode::kUnavailable,
                  "CUDA did not start (" + std::to_string(result) + "). Check that nvidia-smi shows a GPU.");
    }
  }

  std::vector<DeviceInfo> devices() override {
    int count = 0;
    check(api_, api_.cuDeviceGetCount(&count), "list the devices");
    std::vector<DeviceInfo> infos;
    for (int index = 0; index < count; ++index) infos.push_back(describe_device(device_at(index)));
    return infos;
  }

  std::unique_ptr<Device> open(size_t index) override { return std::make_unique<CudaDevice>(api_, device_at(index)); }

 private:
  int device_at(size_t index) const {
    int device = 0;
    check(api_, api_.cuDeviceGet(&device, static_cast<int>(index)), "find the device");
    return device;
  }

  DeviceInfo describe_device(int device) const {
    char name[256] = {}, pci_address[32] = {};
    int version = 0;
    size_t memory_bytes = 0;
    check(api_, api_.cuDeviceGetName(name, sizeof name, device), "read the device's name");
    check(api_, api_.cuDeviceGetPCIBusId(pci_address, sizeof pci_address, device), "read the device's address");
    check(api_, api_.cuDriverGetVersion(&version), "read the driver's version");
    check(api_, api_.cuDeviceTotalMem_v2(&memory_bytes, device), "read the device's memory size");
    const auto attribute = [&](int which) { return static_cast<uint32_t>(device_attribute(api_, device, which)); };

    DeviceInfo info;
    info.driver = "cuda";
    info.name = name;
    info.driver_version = std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
    info.pci_address = pci_address;
    info.is_gpu = true;
    info.vendor_id = 0x10de;
    info.ip_version = 10 * attribute(cu::kCapabilityMajor) + attribute(cu::kCapabilityMinor);
    info.sub_group_sizes = {attribute(cu::kWarpSize)};
    info.max_work_group_size = attribute(cu::kMaxThreadsPerBlock);
    info.max_sub_groups = info.max_work_group_size / info.sub_group_sizes[0];
    info.compute_units = attribute(cu::kMultiprocessorCount);
    info.local_memory_bytes = attribute(cu::kMaxSharedMemory);
    info.memory_bytes = info.max_allocation_bytes = memory_bytes;
    info.max_argument_bytes = 4096;
    info.has_fp64 = info.has_bf16_conversions = true;
    info.can_record_graphs = info.can_update_graphs = true;
    return info;
  }

  Api api_;
};

}  // namespace

std::unique_ptr<Driver> load_cuda(const std::string& library) { return std::make_unique<CudaDriver>(library); }

}  // namespace xpu
