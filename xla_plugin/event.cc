#include "xla_plugin/event.h"

#include <utility>

namespace xpu::pjrt {
namespace {

void finish(PJRT_Event& event) {
  if (event.finish) std::exchange(event.finish, nullptr)();
}

void await(PJRT_Event& event) {
  if (event.failure) throw *event.failure;
  if (event.device) event.device->queue().wait(event.ticket);
  finish(event);
}

// JAX never waits on an event: it asks for a callback and sleeps. Waking it from another thread takes longer than a
// small kernel runs, so the callback comes at once where the wait is short.
void on_ready(PJRT_Event_OnReady_Args& args) {
  PJRT_Event& event = *args.event;
  auto report = [event, callback = args.callback, user = args.user_arg](const Error* error) mutable {
    try {
      if (!error) finish(event);
    } catch (const std::exception&) {
      error = &event.failure.emplace(current_error());
    }
    event.finish = nullptr;  // lets go of the buffer before the caller wakes
    callback(error ? make_error(*error) : nullptr, user);
  };
  event.finish = nullptr;  // the callback has it now
  try {
    if (event.failure) throw *event.failure;
    if (event.device && !event.device->queue().wait_if_brief(event.ticket)) {
      event.device->waiter().call_when_done(event.ticket, std::move(report));
      return;
    }
  } catch (const Error& error) {
    return report(&error);
  }
  report(nullptr);
}

void is_ready(PJRT_Event_IsReady_Args& args) {
  PJRT_Event& event = *args.event;
  try {
    args.is_ready = !event.device || event.device->queue().is_done(event.ticket);
    if (args.is_ready) finish(event);
  } catch (const Error& error) {
    // XLA ends the process if this call fails, so the error waits for the next one.
    args.is_ready = true;
    event.failure = error;
  }
}

}  // namespace

void define_event_api(PJRT_Api& api) {
  define(api.PJRT_Event_Destroy, [](auto& args) { delete args.event; });
  define(api.PJRT_Event_IsReady, is_ready);
  define(api.PJRT_Event_Error, [](auto& args) { await(*args.event); });
  define(api.PJRT_Event_Await, [](auto& args) { await(*args.event); });
  define(api.PJRT_Event_OnReady, on_ready);
}

}  // namespace xpu::pjrt
