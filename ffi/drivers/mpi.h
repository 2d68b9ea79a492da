// Messages between processes, through any library with MPICH's binary interface.
#pragma once

#include <memory>
#include <string>

#include "ffi/drivers/error.h"

namespace xpu {

// Each process starts alone, with no launcher, and pairs connect through ports. Any thread may make any call.
// It is never finalised, as that would wait for peers that may be dead.
class Mpi {
 public:
  using Connection = int;
  using Request = int;

  explicit Mpi(const std::string& library);
  ~Mpi();

  std::string open_port();
  // These two block until the other side comes.
  Connection accept(const std::string& port);
  Connection connect(const std::string& port);

  // The memory must stay until the request is done.
  Request send(Connection to, const void* data, size_t bytes);
  Request receive(Connection from, void* data, size_t bytes);
  // Makes progress. Throws if the request failed, as when a message was too long. Not again once it is done.
  bool is_done(Request& request);

 private:
  struct Api;

  void check(int result, const char* action) const;

  std::unique_ptr<const Api> api_;
};

}  // namespace xpu
