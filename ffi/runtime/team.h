#pragma once

#include <memory>
#include <vector>

#include "ffi/runtime/executable.h"
#include "ffi/runtime/meeting.h"

namespace xpu {

// The executables of a program on several devices, which run together. Any number of threads may run it at once.
class Team {
 public:
  struct Call {
    std::vector<Array> arguments;
    RunOptions options;
  };

  // `executables` and `processes` go by rank; the first has null for a device of another process. With `may_wait`,
  // each device gets a thread, as a run may wait for the others or for its device.
  Team(std::vector<std::shared_ptr<Executable>> executables, std::vector<size_t> processes,
       std::shared_ptr<Network> network, Seconds timeout, bool may_wait);

  size_t size() const { return executables_.size(); }
  // The rest goes by this process's devices, in the order of their ranks.
  const std::vector<size_t>& local_ranks() const { return local_ranks_; }
  Executable& local(size_t index) const { return *executables_[local_ranks_[index]]; }
  // If one device fails, all stop, and its error is thrown.
  std::vector<std::vector<Array>> run(std::vector<Call> calls) const;

 private:
  std::vector<std::shared_ptr<Executable>> executables_;
  std::vector<size_t> local_ranks_;
  Roster roster_;
  bool may_wait_;
};

}  // namespace xpu
