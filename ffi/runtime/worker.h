#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <mutex>
#include <thread>

namespace xpu {

// A thread for calls that block, so that their caller can give up on them. It starts at the first.
class Worker {
 public:
  // Runs the calls that remain.
  ~Worker();

  std::future<void> post(std::function<void()> call);

 private:
  void serve();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::packaged_task<void()>> calls_;
  bool is_closing_ = false;
  std::thread thread_;
};

}  // namespace xpu
