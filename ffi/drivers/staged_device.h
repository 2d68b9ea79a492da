// Transfers through pinned host memory, which a GPU's copy engine reads at full speed and without the host.
#pragma once

#include <deque>
#include <mutex>

#include "ffi/drivers/driver.h"

namespace xpu {

// A device whose `copy` also takes pinned host addresses. Transfers pass in pieces through a ring of such memory.
class StagedDevice : public Device {
 public:
  static constexpr size_t kPieceBytes = 4 << 20;
  static constexpr size_t kRingBytes = 4 * kPieceBytes;

  void upload(void* target, const void* host, size_t bytes) final;
  void download(void* host, const void* source, size_t bytes) final;
  std::unique_ptr<Event> launch_timed(const Launch& launch) final;
  std::unique_ptr<Event> mark() final;

 protected:
  // As `mark` and `launch_timed`, for the work on the device alone.
  virtual std::unique_ptr<Event> signal() = 0;
  virtual std::unique_ptr<Event> launch_and_signal(const Launch& launch) = 0;

  // Waits for the queue, delivers the downloads and frees the ring; for the subclass's destructor.
  void close() noexcept;

 private:
  struct Piece {
    uint64_t end;  // in the stream of all staged bytes, which wraps around the ring
    char* pinned;
    size_t bytes;
    void* destination;  // of a download
    std::unique_ptr<Event> copied;
  };

  // Shared with events, which finish downloads on whichever thread sees them done.
  struct Pending {
    std::mutex mutex;
    std::deque<Piece> pieces;

    void retire_oldest();
    void retire_through(uint64_t end);
  };

  class DeliveringEvent;

  void finish_transfers() noexcept;
  char* reserve(size_t bytes);
  std::unique_ptr<Event> after_transfers(std::unique_ptr<Event> event);

  std::shared_ptr<Pending> pending_ = std::make_shared<Pending>();
  char* ring_ = nullptr;
  uint64_t end_ = 0;
};

}  // namespace xpu
