#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>

namespace xpu {

// An upper bound on how long a program's work takes, from how long its earlier work stayed in the queue.
class Pace {
 public:
  bool is_known() const { return seconds_per_cost_ > 0; }
  double seconds_for(size_t cost) const { return cost * (is_known() ? seconds_per_cost_.load() : kSlowest); }

  // Unless the host was waiting, the work may have ended long before it looked.
  void observe(size_t cost, double seconds, bool was_waiting) {
    double seen = seconds / cost;
    seconds_per_cost_ = was_waiting || !is_known() ? seen : std::min(seen, seconds_per_cost_.load());
  }

 private:
  static constexpr double kSlowest = 1e-9;  // about that of a large product on an integrated GPU

  std::atomic<double> seconds_per_cost_ = 0;
};

}  // namespace xpu
