#include "ffi/runtime/worker.h"

namespace xpu {

Worker::~Worker() {
  {
    std::lock_guard lock(mutex_);
    is_closing_ = true;
  }
  changed_.notify_one();
  if (thread_.joinable()) thread_.join();
}

std::future<void> Worker::post(std::function<void()> call) {
  std::lock_guard lock(mutex_);
  if (!thread_.joinable()) thread_ = std::thread([this] { serve(); });
  changed_.notify_one();
  return calls_.emplace_back(std::move(call)).get_future();
}

void Worker::serve() {
  while (true) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return is_closing_ || !calls_.empty(); });
    if (calls_.empty()) return;
    std::packaged_task<void()> call = std::move(calls_.front());
    calls_.pop_front();
    lock.unlock();
    call();
  }
}

}  // namespace xpu
