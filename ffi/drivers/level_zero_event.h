#pragma once

#include <chrono>
#include <deque>
#include <mutex>

#include "ffi/drivers/level_zero_context.h"

namespace xpu::ze {

// Events, used again once the device has signalled them: creating one costs more than a launch.
class EventPool {
 public:
  EventPool(std::shared_ptr<const Context> context, uint32_t flags) : context_(std::move(context)), flags_(flags) {}

  const Context& context() const { return *context_; }

  Handle take();
  // An event that was queued waits here until it is signalled.
  void give_back(Handle event, bool was_queued);

  // The device's counter may have only 32 bits, and wrap in minutes. The host's clock tells how often it did.
  Interval to_interval(Ticks ticks, std::chrono::steady_clock::time_point queued_at);

 private:
  static constexpr uint32_t kEventsPerBlock = 64;

  void grow();

  std::shared_ptr<const Context> context_;
  uint32_t flags_;
  std::mutex mutex_;
  std::vector<Owned> blocks_;
  std::vector<Owned> events_;
  std::vector<Handle> unsignalled_;
  std::deque<Handle> queued_;
  std::optional<double> clock_offset_;  // device seconds less host seconds, at the first interval
};

class PooledEvent final : public Event {
 public:
  // `append` queues the command that signals the event it is given.
  template <typename Append>
  PooledEvent(std::shared_ptr<EventPool> pool, Append append) : pool_(std::move(pool)), handle_(pool_->take()) {
    try {
      append(handle_);
    } catch (const Error&) {
      pool_->give_back(handle_, /*was_queued=*/false);
      throw;
    }
  }

  ~PooledEvent() override { pool_->give_back(handle_, /*was_queued=*/true); }

  bool is_done() override;
  void wait() override;
  Interval interval() override;
  void* handle() const override { return handle_; }

 private:
  std::shared_ptr<EventPool> pool_;
  Handle handle_;
  std::chrono::steady_clock::time_point queued_at_ = std::chrono::steady_clock::now();
};

}  // namespace xpu::ze
