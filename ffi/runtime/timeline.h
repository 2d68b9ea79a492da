#pragma once

#include <atomic>
#include <chrono>
#include <deque>
#include <memory>
#include <mutex>

#include "ffi/drivers/driver.h"
#include "ffi/runtime/array.h"
#include "ffi/runtime/pace.h"

namespace xpu {

// Linux's i915 driver resets a GPU on which work has been queued for 20 seconds.
inline constexpr double kMaxQueuedSeconds = 2;

// How long some queued work may take.
struct Forecast {
  double seconds = 0;
  // That of the last program in it, which learns from it, and that program's share of the cost.
  std::shared_ptr<Pace> pace;
  size_t paced_cost = 0;
};

// Tells how far a queue has come, from events placed in it, and keeps alive what its unfinished work uses.
class Timeline {
 public:
  // `event` is done when `ticket` is. `cost` and `forecast` are for the work since the last mark.
  void add(Ticket ticket, size_t cost, Forecast forecast, std::unique_ptr<Event> event);

  Ticket last_marked() const { return marked_; }
  Ticket last_seen_done() const { return done_; }
  size_t cost_in_flight() const { return cost_in_flight_; }
  // A ticket to wait for before more is queued, which bounds the queue's memory and time. Usually it is long done.
  Ticket overdue() const { return overdue_; }

  // These three take tickets up to `last_marked`.
  bool is_done(Ticket ticket);
  void wait(Ticket ticket);
  // One that is done when `ticket` is; null if it is known to be.
  std::shared_ptr<Event> event_of(Ticket ticket);

  // Drops `object` once `ticket` is done. Objects go in the order in which they came.
  void keep_until(Ticket ticket, std::shared_ptr<void> object);

 private:
  struct Mark {
    Ticket ticket;
    size_t cost;
    Forecast forecast;
    std::chrono::steady_clock::time_point queued_at;
    // The same program's work that was in flight counts too, or a brief piece behind it would seem very slow.
    std::chrono::steady_clock::time_point observed_from;
    size_t observed_cost;
    std::shared_ptr<Event> event;
  };
  struct Kept {
    Ticket ticket;
    std::shared_ptr<void> object;
  };

  void advance_to(Ticket ticket, bool was_waiting = false);

  std::mutex mutex_;
  std::deque<Mark> marks_;
  std::deque<Kept> kept_;
  std::atomic<Ticket> marked_ = 0;
  std::atomic<Ticket> done_ = 0;
  std::atomic<Ticket> overdue_ = 0;
  std::atomic<size_t> cost_in_flight_ = 0;
};

}  // namespace xpu
