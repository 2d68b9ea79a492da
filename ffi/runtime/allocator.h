#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>

#include "ffi/drivers/driver.h"
#include "ffi/runtime/array.h"

namespace xpu {

struct MemoryStats {
  size_t bytes_in_use = 0;
  size_t peak_bytes_in_use = 0;
  size_t bytes_reserved = 0;  // in use or cached
  size_t peak_bytes_reserved = 0;
  size_t largest_allocation = 0;
  size_t allocations = 0;
};

// Caches device memory. A released block may be given out again at once, as all its users share one in-order queue.
// The choice of block depends only on which are free, so a repeated program gets the same addresses, and its
// recorded graphs stay valid.
class Allocator {
 public:
  struct Block {
    size_t size;
    void* address;

    auto operator<=>(const Block&) const = default;
  };

  enum class Memory { kDevice, kPinned };

  Allocator(Device& device, const DeviceInfo& info, Memory memory = Memory::kDevice)
      : device_(device), info_(info), memory_(memory) {}
  ~Allocator() { trim(); }

  // Nothing if the cache has no such block, and the device is full or the cache has outgrown its use.
  std::optional<Block> acquire(size_t bytes);
  // The same, of the blocks that no queued work uses. All work so far is in the queue, and `done` is known to be done.
  std::optional<Block> acquire_idle(size_t bytes, Ticket issued, Ticket done);
  void release(Block block);
  // Frees the cached blocks. No queued work may use them.
  void trim();

  MemoryStats stats() const;
  void reset_peaks();

 private:
  // With each block, a ticket that follows its last use, once `acquire_idle` has seen it.
  using Cache = std::map<Block, std::optional<Ticket>>;

  template <typename Suits>
  std::optional<Block> acquire_if(size_t bytes, Suits suits);
  std::optional<Block> reserve(size_t size);

  Device& device_;
  const DeviceInfo& info_;
  Memory memory_;
  mutable std::mutex mutex_;
  Cache cached_;
  MemoryStats stats_;
  size_t highest_use_ = 0;  // as the peak, but never reset
};

}  // namespace xpu
