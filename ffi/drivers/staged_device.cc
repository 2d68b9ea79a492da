#include "ffi/drivers/staged_device.h"

#include <algorithm>
#include <cstring>

namespace xpu {

// Done only once the downloads queued before it have reached their host memory.
class StagedDevice::DeliveringEvent final : public Event {
 public:
  DeliveringEvent(std::unique_ptr<Event> event, std::shared_ptr<Pending> pending, uint64_t end)
      : event_(std::move(event)), pending_(std::move(pending)), end_(end) {}

  bool is_done() override {
    if (!event_->is_done()) return false;
    pending_->retire_through(end_);
    return true;
  }

  void wait() override {
    event_->wait();
    pending_->retire_through(end_);
  }

  Interval interval() override { return event_->interval(); }
  void* handle() const override { return event_->handle(); }

 private:
  std::unique_ptr<Event> event_;
  std::shared_ptr<Pending> pending_;
  uint64_t end_;
};

void StagedDevice::Pending::retire_oldest() {
  Piece& piece = pieces.front();
  piece.copied->wait();
  if (piece.destination) std::memcpy(piece.destination, piece.pinned, piece.bytes);
  pieces.pop_front();
}

void StagedDevice::Pending::retire_through(uint64_t end) {
  std::lock_guard lock(mutex);
  while (!pieces.empty() && pieces.front().end <= end) retire_oldest();
}

char* StagedDevice::reserve(size_t bytes) {
  constexpr size_t kAlignment = 64;
  if (!ring_) ring_ = static_cast<char*>(allocate_pinned(kRingBytes));
  if (!ring_) throw Error(ErrorCode::kResourceExhausted, "The host has no memory left to pin for a transfer.");
  uint64_t start = (end_ + kAlignment - 1) / kAlignment * kAlignment;
  if (start % kRingBytes + bytes > kRingBytes) start += kRingBytes - start % kRingBytes;
  end_ = start + bytes;

  auto& pieces = pending_->pieces;
  while (!pieces.empty() && pieces.front().end - pieces.front().bytes + kRingBytes < end_) pending_->retire_oldest();
  return ring_ + start % kRingBytes;
}

void StagedDevice::upload(void* target, const void* host, size_t bytes) {
  for (size_t offset = 0; offset < bytes; offset += kPieceBytes) {
    const size_t size = std::min(kPieceBytes, bytes - offset);
    std::lock_guard lock(pending_->mutex);
    char* pinned = reserve(size);
    std::memcpy(pinned, static_cast<const char*>(host) + offset, size);
    copy(static_cast<char*>(target) + offset, pinned, size);
    pending_->pieces.push_back({end_, pinned, size, nullptr, signal()});
  }
}

void StagedDevice::download(void* host, const void* source, size_t bytes) {
  try {
    for (size_t offset = 0; offset < bytes; offset += kPieceBytes) {
      const size_t size = std::min(kPieceBytes, bytes - offset);
      std::lock_guard lock(pending_->mutex);
      char* pinned = reserve(size);
      copy(pinned, static_cast<const char*>(source) + offset, size);
      pending_->pieces.push_back({end_, pinned, size, static_cast<char*>(host) + offset, signal()});
    }
  } catch (const Error&) {
    finish_transfers();  // the caller may free `host` now, so nothing may be delivered later
    throw;
  }
}

std::unique_ptr<Event> StagedDevice::after_transfers(std::unique_ptr<Event> event) {
  std::lock_guard lock(pending_->mutex);
  if (pending_->pieces.empty()) return event;
  return std::make_unique<DeliveringEvent>(std::move(event), pending_, end_);
}

std::unique_ptr<Event> StagedDevice::mark() { return after_transfers(signal()); }

std::unique_ptr<Event> StagedDevice::launch_timed(const Launch& launch) {
  return after_transfers(launch_and_signal(launch));
}

void StagedDevice::close() noexcept {
  finish_transfers();
  if (ring_) free_pinned(ring_);
}

void StagedDevice::finish_transfers() noexcept {
  try {
    mark()->wait();
  } catch (const Error&) {
    // The device is lost, and its transfers with it.
    std::lock_guard lock(pending_->mutex);
    pending_->pieces.clear();
  }
}

}  // namespace xpu
