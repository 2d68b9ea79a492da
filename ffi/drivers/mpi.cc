#include "ffi/drivers/mpi.h"

#include <cstdint>

#include "ffi/drivers/library.h"

namespace xpu {
namespace {

// As in MPICH's mpi.h, where handles are integers.
constexpr int kWorld = 0x44000000;
constexpr int kSelf = 0x44000001;
constexpr int kNoInfo = 0x1c000000;
constexpr int kByte = 0x4c00010d;
constexpr int kErrorsReturn = 0x54000001;
constexpr int kThreadMultiple = 3;
constexpr size_t kMaxText = 512;  // of a port's name or an error

}  // namespace

struct Mpi::Api {
  struct Status {
    int fields[5];
  };

  Library library;
  XPU_SYMBOL(int, MPI_Initialized, int* flag);
  XPU_SYMBOL(int, MPI_Init_thread, int* count, char*** arguments, int required, int* provided);
  XPU_SYMBOL(int, MPI_Query_thread, int* provided);
  XPU_SYMBOL(int, MPI_Comm_set_errhandler, int communicator, int handler);
  XPU_SYMBOL(int, MPI_Error_string, int result, char* text, int* length);
  XPU_SYMBOL(int, MPI_Open_port, int info, char* port);
  XPU_SYMBOL(int, MPI_Comm_accept, const char* port, int info, int root, int communicator, int* connection);
  XPU_SYMBOL(int, MPI_Comm_connect, const char* port, int info, int root, int communicator, int* connection);
  XPU_SYMBOL(int, MPI_Isend_c, const void* data, int64_t count, int type, int rank, int tag, int communicator, int*);
  XPU_SYMBOL(int, MPI_Irecv_c, void* data, int64_t count, int type, int rank, int tag, int communicator, int*);
  XPU_SYMBOL(int, MPI_Test, int* request, int* flag, Status*);
};

Mpi::Mpi(const std::string& library) : api_(new Api{Library(library)}) {
  int is_started = 0, level = 0;
  check(api_->MPI_Initialized(&is_started), "start");
  if (!is_started) check(api_->MPI_Init_thread(nullptr, nullptr, kThreadMultiple, &level), "start");
  check(api_->MPI_Query_thread(&level), "start");
  if (level < kThreadMultiple) {
    throw Error(ErrorCode::kFailedPrecondition, "MPI is running without threads. Start it with MPI_THREAD_MULTIPLE.");
  }
  for (int communicator : {kWorld, kSelf}) check(api_->MPI_Comm_set_errhandler(communicator, kErrorsReturn), "start");
}

Mpi::~Mpi() = default;

std::string Mpi::open_port() {
  char port[kMaxText] = {};
  check(api_->MPI_Open_port(kNoInfo, port), "open a port");
  return port;
}

Mpi::Connection Mpi::accept(const std::string& port) {
  Connection connection = 0;
  check(api_->MPI_Comm_accept(port.c_str(), kNoInfo, 0, kSelf, &connection), "accept a connection");
  return connection;
}

Mpi::Connection Mpi::connect(const std::string& port) {
  Connection connection = 0;
  check(api_->MPI_Comm_connect(port.c_str(), kNoInfo, 0, kSelf, &connection), "connect");
  return connection;
}

Mpi::Request Mpi::send(Connection to, const void* data, size_t bytes) {
  Request request = 0;
  check(api_->MPI_Isend_c(data, static_cast<int64_t>(bytes), kByte, 0, 0, to, &request), "send");
  return request;
}

Mpi::Request Mpi::receive(Connection from, void* data, size_t bytes) {
  Request request = 0;
  check(api_->MPI_Irecv_c(data, static_cast<int64_t>(bytes), kByte, 0, 0, from, &request), "receive");
  return request;
}

bool Mpi::is_done(Request& request) {
  int flag = 0;
  Api::Status status;
  check(api_->MPI_Test(&request, &flag, &status), "deliver a message");
  return flag;
}

void Mpi::check(int result, const char* action) const {
  if (result == 0) return;
  char text[kMaxText + 1] = {};
  int length = 0;
  api_->MPI_Error_string(result, text, &length);
  throw Error(ErrorCode::kUnavailable, std::string("MPI could not ") + action + ": " + text);
}

}  // namespace xpu
