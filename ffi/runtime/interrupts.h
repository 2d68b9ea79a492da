// Ctrl-C in a long run or wait. Python handles a signal only between its own instructions, so we must ask it.
#pragma once

#include <chrono>

#include "ffi/drivers/error.h"

namespace xpu::interrupts {

inline constexpr std::chrono::milliseconds kInterval(100);

struct Hooks {
  void (*check)() = [] {};
  void (*pass_on)() = [] {};
  void (*begin_custom_call)() = [] {};
};

// Set once, before any device opens.
inline Hooks hooks;

// Throws kCancelled if this thread must stop. It may run any Python code, so no queue's lock may be held.
inline void check() { hooks.check(); }

// For where an error leaves through XLA, which carries only a status: Python raises the interrupt at its next step.
inline void pass_on(const Error& error) {
  if (error.code() == ErrorCode::kCancelled) hooks.pass_on();
}

// XLA's own threads get no signals from Python. After this call, `check` on one of them heeds the next Ctrl-C.
inline void begin_custom_call() { hooks.begin_custom_call(); }

}  // namespace xpu::interrupts
