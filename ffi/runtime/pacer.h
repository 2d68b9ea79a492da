#pragma once

#include <atomic>
#include <chrono>

#include "ffi/runtime/submission.h"

namespace xpu {

// Keeps a loop from queueing more than about half a second of work, so that the device is free soon after Ctrl-C.
// The loop goes in stretches, and the host stays at most two ahead of the device.
class Pacer {
 public:
  // `stretch` is the cost of one. It lasts from call to call, so a loop that proves short never waits again.
  Pacer(Submission& submission, std::atomic<size_t>& stretch)
      : submission_(submission), stretch_(stretch), start_cost_(submission.cost()) {}

  void end_iteration();

 private:
  Submission& submission_;
  std::atomic<size_t>& stretch_;
  size_t start_cost_;
  // Of the stretch before the one that is being queued.
  Ticket last_ticket_ = 0;
  size_t last_cost_ = 0;
  std::chrono::steady_clock::time_point last_began_;
};

}  // namespace xpu
