// Ctrl-C in a long run or wait. Python handles a signal only between its own instructions, so we must ask it.
#pragma once

#include <atomic>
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

// While this thread runs one device's part of a program: whether another part has failed.
inline thread_local const std::atomic<bool>* stop = nullptr;

inline Error stopped() { return Error(ErrorCode::kAborted, "Another device of the program has failed."); }

// Throws if this thread must stop. It may run any Python code, so no queue's lock may be held.
inline void check() {
  if (stop && *stop) throw stopped();
  hooks.check();
}

// For where an error leaves through XLA, which carries only a status: Python raises the interrupt at its next step.
inline void pass_on(const Error& error) {
  if (error.code() == ErrorCode::kCancelled) hooks.pass_on();
}

// XLA's own threads get no signals from Python. After this call, `check` on one of them heeds the next Ctrl-C.
inline void begin_custom_call() { hooks.begin_custom_call(); }

}  // namespace xpu::interrupts
