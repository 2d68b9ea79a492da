// Copies from one device to another, on their copy queues. The host waits only between devices of different families.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "ffi/runtime/submission.h"

namespace xpu {

// Bytes that another device, or the host, may read once `ready` is done.
struct Offer {
  const char* address;
  size_t bytes;
  Signal ready;
};

// Lends parts of a buffer. It must live until its queue has waited for every reader's copy, and for `staged`.
class Loan {
 public:
  struct Part {
    Queue* reader;  // null for the host
    size_t offset;
    size_t bytes;
  };

  // The parts that their readers cannot reach go to pinned host memory first. `ready` follows the buffer's writers.
  Loan(Submission& submission, StorageRef storage, std::span<const Part> parts, const Signal& ready);
  Loan(const Loan&) = delete;
  ~Loan();

  const Offer& offer(size_t part) const { return offers_[part]; }
  const Signal& staged() const { return staged_; }

 private:
  StorageRef storage_;
  std::optional<Allocator::Block> pinned_;
  Signal staged_;
  std::vector<Offer> offers_;
};

struct Pickup {
  char* target;
  Offer offer;
};

// `free` follows the earlier users of the targets. The result is done when the targets are filled.
Signal pick_up(Submission& submission, std::span<const Pickup> pickups, const Signal& free);

// Returns before the copy is done.
Array copy_to_peer(Queue& queue, const Array& array);

}  // namespace xpu
