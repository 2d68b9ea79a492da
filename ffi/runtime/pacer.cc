#include "ffi/runtime/pacer.h"

#include <algorithm>
#include <utility>

namespace xpu {
namespace {

constexpr double kStretchSeconds = 0.25;
constexpr size_t kLeastStretch = size_t{1} << 20;
constexpr double kMostGrowth = 16;

}  // namespace

void Pacer::end_iteration() {
  submission_.end_iteration();
  size_t cost = submission_.cost() - start_cost_;
  if (cost < std::max(kLeastStretch, stretch_.load(std::memory_order_relaxed))) return;
  submission_.wait(std::exchange(last_ticket_, submission_.mark()));
  auto now = std::chrono::steady_clock::now();
  if (last_cost_ > 0) {
    double seconds = std::chrono::duration<double>(now - last_began_).count();
    stretch_ = static_cast<size_t>(last_cost_ * std::min(kMostGrowth, kStretchSeconds / seconds));
  }
  start_cost_ += cost;
  last_cost_ = cost;
  last_began_ = now;
}

}  // namespace xpu
