#pragma once

#include <memory>
#include <vector>

#include "ffi/runtime/graph_cache.h"
#include "ffi/runtime/program.h"

namespace xpu {

class Meeting;

struct RunOptions {
  // For each result, null or memory of the caller's that the program may build it in.
  std::vector<StorageRef> result_memory;
  // The symbols' first values, for running a part of a program.
  Symbols symbols;
  // If given, receives a timed event for each launch.
  std::vector<std::unique_ptr<Event>>* timings = nullptr;
  // For one device's part of a program on several.
  Meeting* meeting = nullptr;
  size_t rank = 0;
};

// A program loaded on a device. Any number of threads may run it at once.
class Executable : public std::enable_shared_from_this<Executable> {
 public:
  Executable(std::shared_ptr<Queue> queue, Program program)
      : queue_(std::move(queue)), program_(std::move(program)), graphs_(*queue_) {}
  Executable(const Executable&) = delete;

  Queue& queue() const { return *queue_; }
  const Program& program() const { return program_; }

  // Throws unless the arguments fit the parameters. Returns the symbols, with those of dynamic dimensions bound.
  Symbols bind(const std::vector<Array>& arguments) const;

  // Returns before the device is done. The memory of an argument that nothing else refers to may be overwritten.
  // Each result has memory of its own, unless `result_memory` is given.
  std::vector<Array> run(std::vector<Array> arguments, RunOptions options = {});

 private:
  std::shared_ptr<Queue> queue_;
  Program program_;
  std::shared_ptr<Pace> pace_ = std::make_shared<Pace>();
  GraphCache graphs_;  // last, as graphs must go before their kernels
};

}  // namespace xpu
