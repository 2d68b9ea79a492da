// A device whose queues are threads and whose one kernel is C++, so that the sanitizers see both sides of a race.
#pragma once

#include <cstdlib>
#include <cstring>
#include <functional>
#include <future>
#include <thread>

#include "ffi/runtime/graph_cache.h"
#include "ffi/runtime/worker.h"

namespace xpu::test {

struct GraphCounts {
  std::atomic<int> records = 0;
  std::atomic<int> updates = 0;
  std::atomic<int> replays = 0;
};

// Takes (target, source, amount, count), and sets `target = source + amount`.
struct ShiftKernel : Kernel {
  KernelInfo info() const override { return {}; }

  static void run(const Launch& launch) {
    launch.kernel->info();  // a use, in case it was freed too early
    auto* target = reinterpret_cast<int32_t*>(launch.arguments[0].value);
    auto* source = reinterpret_cast<const int32_t*>(launch.arguments[1].value);
    auto amount = static_cast<int32_t>(launch.arguments[2].value);
    for (uint64_t index = 0; index < launch.arguments[3].value; ++index) target[index] = source[index] + amount;
  }
};

struct FakeModule : Module {
  std::unique_ptr<Kernel> create_kernel(const std::string&, uint32_t) override {
    return std::make_unique<ShiftKernel>();
  }
  std::string native_binary() const override { return {}; }
};

struct FakeEvent : Event {
  bool is_done() override { return done.wait_for(std::chrono::seconds(0)) == std::future_status::ready; }
  void wait() override { done.wait(); }
  Interval interval() override { return {1, 2}; }
  void* handle() const override { return nullptr; }

  std::shared_future<void> done;
};

class FakeDevice : public Device {
 public:
  explicit FakeDevice(GraphCounts& counts) : counts_(counts) {}

  void* allocate(size_t bytes) override { return std::aligned_alloc(64, bytes); }
  void free(void* address) override { std::free(address); }
  void* allocate_pinned(size_t bytes) override { return allocate(bytes); }
  void free_pinned(void* address) override { free(address); }
  std::unique_ptr<Module> build(const ModuleSource&) override { return std::make_unique<FakeModule>(); }

  void upload(void* target, const void* host, size_t bytes) override { copy(target, host, bytes); }
  void download(void* host, const void* source, size_t bytes) override { copy(host, source, bytes); }
  void copy(void* target, const void* source, size_t bytes) override {
    push([=] { std::memcpy(target, source, bytes); });
  }
  void fill(void* target, std::string_view pattern, size_t bytes) override {
    push([=, pattern = std::string(pattern)] {
      for (size_t at = 0; at < bytes; ++at) static_cast<char*>(target)[at] = pattern[at % pattern.size()];
    });
  }
  void launch(const Launch& launch) override {
    push([kept = keep(launch)] { ShiftKernel::run(kept[0]); });
  }
  std::unique_ptr<Event> launch_timed(const Launch& timed) override {
    launch(timed);
    return mark();
  }
  bool run_here(const Launch& launch) override {
    ShiftKernel::run(launch);
    return true;
  }
  std::unique_ptr<Event> mark() override { return mark_in(queue_); }
  const void* family() const override { return &counts_; }  // its driver's
  bool can_read(const Device&) const override { return true; }
  void wait_for(const Event& event) override { hold_back(queue_, event); }
  std::unique_ptr<Event> transfer(std::span<const Transfer> copies, std::span<const Event* const> after) override {
    for (const Event* event : after) hold_back(copy_queue_, *event);
    for (const Transfer& copy : copies) copy_queue_.post([copy] { std::memcpy(copy.target, copy.source, copy.bytes); });
    return mark_in(copy_queue_);
  }
  std::unique_ptr<Graph> record(std::span<const Launch> launches) override {
    ++counts_.records;
    auto graph = std::make_unique<FakeGraph>(*this);
    for (const Launch& launch : launches) graph->launches.push_back(keep(launch));
    return graph;
  }

 private:
  struct FakeGraph : Graph {
    explicit FakeGraph(FakeDevice& device) : device(device) {}
    void update(size_t index, const Launch& launch) override {
      ++device.counts_.updates;
      launches.at(index) = keep(launch);
    }
    void replay() override {
      ++device.counts_.replays;
      for (const LaunchList& kept : launches) device.launch(kept[0]);
    }

    FakeDevice& device;
    std::vector<LaunchList> launches;
  };

  static LaunchList keep(const Launch& launch) {
    LaunchList list;
    list.add(launch);
    return list;
  }

  void push(std::function<void()> work) { queue_.post(std::move(work)); }

  static void hold_back(Worker& queue, const Event& event) {
    queue.post([&event] { std::shared_future(static_cast<const FakeEvent&>(event).done).wait(); });
  }

  static std::unique_ptr<Event> mark_in(Worker& queue) {
    auto event = std::make_unique<FakeEvent>();
    event->done = queue.post([] {});
    return event;
  }

  GraphCounts& counts_;
  Worker copy_queue_;
  Worker queue_;
};

enum class Kind { kCpu, kGpu, kGpuWithGraphs, kGpuWithUpdates };
inline constexpr Kind kKinds[] = {Kind::kCpu, Kind::kGpu, Kind::kGpuWithGraphs, Kind::kGpuWithUpdates};

struct FakeDriver : Driver {
  static constexpr size_t kMemoryBytes = size_t{64} << 20;

  explicit FakeDriver(Kind kind) {
    info.name = "the fake device";
    info.shares_host_memory = kind == Kind::kCpu;
    info.is_gpu = kind != Kind::kCpu;
    info.can_record_graphs = kind >= Kind::kGpuWithGraphs;
    info.can_update_graphs = kind == Kind::kGpuWithUpdates;
    info.memory_bytes = info.max_allocation_bytes = kMemoryBytes;
    info.max_work_group_size = info.max_argument_bytes = 1024;
  }
  std::vector<DeviceInfo> devices() override { return {info}; }
  std::unique_ptr<Device> open(size_t) override { return std::make_unique<FakeDevice>(counts); }

  DeviceInfo info;
  GraphCounts counts;
};

}  // namespace xpu::test
