#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "ffi/drivers/driver.h"

namespace xpu {

// The device's own timings of launches, kept while totals or a trace are asked for.
class Profile {
 public:
  struct Total {
    uint64_t launches = 0;
    uint64_t nanoseconds = 0;
  };
  struct Span {
    std::string label;
    uint64_t queued;  // in nanoseconds since 1970
    Interval interval;
  };

  bool is_on() const { return totalling_ || tracing_; }
  void start_totals() { totalling_ = true; }
  void stop_totals() { totalling_ = false; }
  // For all queues, also those that open later.
  static void set_tracing(bool is_on) { tracing_ = is_on; }

  void add(const std::string& label, uint64_t queued, std::unique_ptr<Event> event);

  // These two wait for the launches so far.
  std::map<std::string, Total> totals();
  std::vector<Span> take_trace();

 private:
  struct Pending {
    std::string label;
    uint64_t queued;
    std::unique_ptr<Event> event;
    bool is_traced;
  };

  void collect_oldest();

  std::atomic<bool> totalling_ = false;
  static inline std::atomic<bool> tracing_ = false;
  std::mutex mutex_;
  std::deque<Pending> pending_;
  std::map<std::string, Total> totals_;
  std::vector<Span> trace_;
};

}  // namespace xpu
