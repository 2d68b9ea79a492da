#include "ffi/runtime/timeline.h"

#include <algorithm>

namespace xpu {
namespace {

constexpr size_t kMaxMarksInFlight = 64;

}  // namespace

void Timeline::add(Ticket ticket, size_t cost, std::unique_ptr<Event> event) {
  Ticket earlier = 0;
  {
    std::lock_guard lock(mutex_);
    if (!marks_.empty()) earlier = marks_.back().ticket;
    marks_.push_back({ticket, cost, std::move(event)});
    marked_ = ticket;
    cost_in_flight_ += cost;
    if (marks_.size() > kMaxMarksInFlight) overdue_ = marks_[kMaxMarksInFlight / 2].ticket;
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
  mark.event->wait();
  lock.lock();
  advance_to(mark.ticket);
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

void Timeline::advance_to(Ticket ticket) {
  done_ = std::max<Ticket>(done_, ticket);
  while (!marks_.empty() && marks_.front().ticket <= done_) {
    cost_in_flight_ -= marks_.front().cost;
    marks_.pop_front();
  }
  while (!kept_.empty() && kept_.front().ticket <= done_) kept_.pop_front();
}

}  // namespace xpu
