#pragma once

#include <mutex>

#include "ffi/drivers/driver.h"

namespace xpu {

class Queue;

// Copies between the host and a device on the copy queue, while kernels run. The data passes through two pinned
// halves, so that the host fills or empties one while the device moves the other. Each call waits for its copy.
class Bounce {
 public:
  Bounce(Queue& queue, Device& device) : queue_(queue), device_(device) {}
  ~Bounce();

  // No queued work may use the target, nor write the source.
  void upload(char* target, const char* host, size_t bytes);
  void download(char* host, const char* source, size_t bytes);

 private:
  static constexpr size_t kHalfBytes = 2 << 20;

  char* half(size_t offset);

  Queue& queue_;
  Device& device_;
  std::mutex mutex_;
  char* pinned_ = nullptr;
};

}  // namespace xpu
