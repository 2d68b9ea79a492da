#pragma once

#include <new>
#include <stdexcept>
#include <string>

namespace xpu {

// The values are those of PJRT's and XLA FFI's error codes.
enum class ErrorCode {
  kCancelled = 1,  // by Ctrl-C
  kInvalidArgument = 3,
  kDeadlineExceeded = 4,
  kNotFound = 5,
  kResourceExhausted = 8,
  kFailedPrecondition = 9,
  kAborted = 10,  // by another device of the same run
  kUnimplemented = 12,
  kInternal = 13,
  kUnavailable = 14,  // no driver library, or a lost device
};

// The one exception type of the C++ libraries. The message reaches the user, so it names the cause and the fix.
class Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}

  ErrorCode code() const { return code_; }

 private:
  ErrorCode code_;
};

// The `std::exception` being handled, for a C interface that lets none through.
inline Error current_error() {
  try {
    throw;
  } catch (const Error& error) {
    return error;
  } catch (const std::bad_alloc&) {
    return Error(ErrorCode::kResourceExhausted, "The host is out of memory.");
  } catch (const std::exception& error) {
    return Error(ErrorCode::kInternal, error.what());
  }
}

}  // namespace xpu
