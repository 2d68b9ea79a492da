#include "ffi/runtime/allocator.h"

#include <algorithm>
#include <bit>

namespace xpu {
namespace {

constexpr size_t kAlignment = 64;
constexpr size_t kCacheFloor = size_t{256} << 20;

// Sixteen sizes to each power of two, so that arrays of nearly one size share blocks.
size_t block_size(size_t bytes) {
  size_t step = std::max(kAlignment, std::bit_floor(bytes) / 16);
  return std::max(kAlignment, (bytes + step - 1) / step * step);
}

}  // namespace

template <typename Suits>
std::optional<Allocator::Block> Allocator::acquire_if(size_t bytes, Suits suits) {
  size_t size = std::min<size_t>(block_size(bytes), info_.max_allocation_bytes);
  std::lock_guard lock(mutex_);
  std::optional<Block> block;
  auto fit = cached_.lower_bound({size, nullptr});
  for (; !block && fit != cached_.end() && fit->first.size <= size + size / 4; ++fit) {
    if (suits(fit->second)) block = fit->first;
  }
  if (block) {
    cached_.erase(std::prev(fit));
  } else {
    block = reserve(size);
  }
  if (!block) return std::nullopt;
  stats_.bytes_in_use += block->size;
  stats_.peak_bytes_in_use = std::max(stats_.peak_bytes_in_use, stats_.bytes_in_use);
  stats_.largest_allocation = std::max(stats_.largest_allocation, bytes);
  highest_use_ = std::max(highest_use_, stats_.bytes_in_use);
  ++stats_.allocations;
  return block;
}

std::optional<Allocator::Block> Allocator::acquire(size_t bytes) {
  return acquire_if(bytes, [](const auto&) { return true; });
}

std::optional<Allocator::Block> Allocator::acquire_idle(size_t bytes, Ticket issued, Ticket done) {
  return acquire_if(bytes, [&](std::optional<Ticket>& unused_after) {
    if (!unused_after) unused_after = issued;
    return *unused_after <= done;
  });
}

std::optional<Allocator::Block> Allocator::reserve(size_t size) {
  // Ever new sizes would otherwise fill the device, and on a CPU or an integrated GPU that is the host's memory.
  size_t cached_bytes = stats_.bytes_reserved - stats_.bytes_in_use;
  if (cached_bytes > kCacheFloor + 2 * highest_use_) return std::nullopt;
  // Drivers that overcommit would succeed here, and fail at the first use.
  if (stats_.bytes_reserved + size > info_.memory_bytes) return std::nullopt;
  void* address = memory_ == Memory::kPinned ? device_.allocate_pinned(size) : device_.allocate(size);
  if (!address) return std::nullopt;
  stats_.bytes_reserved += size;
  stats_.peak_bytes_reserved = std::max(stats_.peak_bytes_reserved, stats_.bytes_reserved);
  return Block{size, address};
}

void Allocator::release(Block block) {
  std::lock_guard lock(mutex_);
  stats_.bytes_in_use -= block.size;
  cached_.emplace(block, std::nullopt);
}

void Allocator::trim() {
  std::lock_guard lock(mutex_);
  for (const auto& [block, _] : cached_) {
    memory_ == Memory::kPinned ? device_.free_pinned(block.address) : device_.free(block.address);
    stats_.bytes_reserved -= block.size;
  }
  cached_.clear();
}

MemoryStats Allocator::stats() const {
  std::lock_guard lock(mutex_);
  return stats_;
}

void Allocator::reset_peaks() {
  std::lock_guard lock(mutex_);
  stats_.peak_bytes_in_use = stats_.bytes_in_use;
  stats_.peak_bytes_reserved = stats_.bytes_reserved;
}

}  // namespace xpu
