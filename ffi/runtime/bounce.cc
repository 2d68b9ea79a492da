#include "ffi/runtime/bounce.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "ffi/runtime/queue.h"

namespace xpu {

Bounce::~Bounce() {
  if (pinned_) device_.free_pinned(pinned_);
}

char* Bounce::half(size_t offset) {
  if (!pinned_) pinned_ = static_cast<char*>(device_.allocate_pinned(2 * kHalfBytes));
  if (!pinned_) throw std::bad_alloc();
  return pinned_ + offset % (2 * kHalfBytes);
}

void Bounce::upload(char* target, const char* host, size_t bytes) {
  std::lock_guard lock(mutex_);
  std::shared_ptr<Event> last;
  for (size_t offset = 0; offset < bytes; offset += kHalfBytes) {
    Transfer piece{target + offset, half(offset), std::min(kHalfBytes, bytes - offset)};
    std::memcpy(half(offset), host + offset, piece.bytes);
    std::shared_ptr<Event> earlier = std::exchange(last, queue_.transfer({&piece, 1}, {}));
    if (earlier) earlier->wait();
  }
  if (last) last->wait();
}

void Bounce::download(char* host, const char* source, size_t bytes) {
  std::lock_guard lock(mutex_);
  auto fetch = [&](size_t offset) -> std::shared_ptr<Event> {
    if (offset >= bytes) return nullptr;
    Transfer piece{half(offset), source + offset, std::min(kHalfBytes, bytes - offset)};
    return queue_.transfer({&piece, 1}, {});
  };
  std::shared_ptr<Event> next = fetch(0);
  for (size_t offset = 0; offset < bytes; offset += kHalfBytes) {
    std::exchange(next, fetch(offset + kHalfBytes))->wait();
    std::memcpy(host + offset, half(offset), std::min(kHalfBytes, bytes - offset));
  }
}

}  // namespace xpu
