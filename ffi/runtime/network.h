#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "ffi/drivers/mpi.h"
#include "ffi/runtime/worker.h"

namespace xpu {

using Seconds = std::chrono::duration<double>;

// This process's connections to the others of its job. A pair connects when it first has something to swap.
class Network : public std::enable_shared_from_this<Network> {
 public:
  // `jax.distributed`'s store, and where MPI lies. They may block.
  struct Hooks {
    std::function<std::string()> find_library;
    std::function<void(const std::string& key, const std::string& value)> publish;
    std::function<std::string(const std::string& key)> look_up;
  };

  // What goes to one process and comes from it. Both start with room for a header.
  struct Letters {
    static constexpr size_t kHeaderBytes = 16;

    std::string outgoing = std::string(kHeaderBytes, '\0');
    std::string incoming = std::string(kHeaderBytes, '\0');  // of the size that is expected
  };
  using Mail = std::map<size_t, Letters>;  // by process

  Network(size_t process, Hooks hooks) : process_(process), hooks_(std::move(hooks)) {}

  // Each process of `mail` must make the same call, with the same tag. After a failure, every later call fails.
  void swap(uint64_t tag, std::shared_ptr<Mail> mail, Seconds timeout);
  // For a run that failed: the other processes are now out of step with this one.
  void abandon(const Error& reason);

 private:
  class Deadline;

  void connect(size_t peer, const Deadline& deadline);
  Mpi::Connection shake_hands(size_t peer);
  void deliver(uint64_t tag, Mail& mail, const Deadline& deadline);

  const size_t process_;
  const Hooks hooks_;
  std::mutex swapping_;
  std::map<size_t, Mpi::Connection> connections_;
  std::unique_ptr<Mpi> mpi_;
  std::shared_ptr<Mail> undelivered_;  // MPI may still use it
  Worker& connector_ = *new Worker;    // never joined: a peer that does not come leaves it waiting

  std::mutex failing_;
  std::optional<Error> failure_;
};

}  // namespace xpu
