#include "ffi/runtime/timeline.h"

#include <algorithm>

namespace xpu {
namespace {

constexpr size_t kMaxMarksInFlight = 64;
constexpr size_t kMinMarksInFlight = 2;  // so that the device has work while the host wakes
constexpr std::chrono::milliseconds kRealWait(1);

}  // namespace

void Timeline::add(Ticket ticket, size_t cost, Forecast forecast, std::unique_ptr<Event> event) {
  Ticket earlier = 0;
  {
    std::lock_guard lock(mutex_);
    if (!marks_.empty()) earlier = marks_.back().ticket;
    auto now = std::chrono::steady_clock::now();
    Mark& added = marks_.emplace_back(ticket, cost, std::move(forecast), now, now, 0, std::move(event));
    marked_ = ticket;
    cost_in_flight_ += cost;
    Ticket overdue = marks_.size() > kMaxMarksInFlight ? marks_[kMaxMarksInFlight / 2].ticket : 0;
    double seconds = 0;
    for (size_t later = 0; later < marks_.size(); ++later) {
      const Mark& mark = marks_.rbegin()[later];
      if (mark.forecast.pace == added.forecast.pace) {
        added.observed_from = mark.queued_at;
        added.observed_cost += mark.forecast.paced_cost;
      }
      seconds += mark.forecast.seconds;
      if (later >= kMinMarksInFlight && seconds > kMaxQueuedSeconds) overdue = std::max(overdue, mark.ticket);
    }
    overdue_ = std::max<Ticket>(overdue_, overdue);
  }
  is_done(earlier);  // lets go of what finished work has kept
}

bool Timeline::is_done(Ticket ticket) {
  if (ticket <= done_) return true;
  std::lock_guard lock(mutex_);
  while (ticket > done_ && marks_.front().event->is_done()) advance_to(marks_.front().ticket);
  return ticket <= done_;
}

void Timeline::wait(Ticket ticket) {
  std::unique_lock lock(mutex_);
  if (ticket <= done_) return;
  Mark mark = *std::ranges::lower_bound(marks_, ticket, {}, &Mark::ticket);
  lock.unlock();
  auto began = std::chrono::steady_clock::now();
  mark.event->wait();
  bool was_waiting = std::chrono::steady_clock::now() - began > kRealWait;
  lock.lock();
  advance_to(mark.ticket, was_waiting);
}

std::shared_ptr<Event> Timeline::event_of(Ticket ticket) {
  std::lock_guard lock(mutex_);
  return ticket <= done_ ? nullptr : std::ranges::lower_bound(marks_, ticket, {}, &Mark::ticket)->event;
}

void Timeline::keep_until(Ticket ticket, std::shared_ptr<void> object) {
  std::lock_guard lock(mutex_);
  kept_.push_back({ticket, std::move(object)});
  advance_to(done_);
}

void Timeline::advance_to(Ticket ticket, bool was_waiting) {
  done_ = std::max<Ticket>(done_, ticket);
  while (!marks_.empty() && marks_.front().ticket <= done_) {
    const Mark& mark = marks_.front();
    if (mark.forecast.pace) {
      std::chrono::duration<double> stayed = std::chrono::steady_clock::now() - mark.observed_from;
      mark.forecast.pace->observe(mark.observed_cost, stayed.count(), was_waiting);
    }
    cost_in_flight_ -= mark.cost;
    marks_.pop_front();
  }
  while (!kept_.empty() && kept_.front().ticket <= done_) kept_.pop_front();
}

}  // namespace xpu
