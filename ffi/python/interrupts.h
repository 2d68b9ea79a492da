// Carries what a signal's handler raises, such as KeyboardInterrupt, through native code.
#pragma once

#include <nanobind/nanobind.h>

#include "ffi/drivers/error.h"

namespace xpu::python {

void install_interrupt_hooks();

// Keeps the exception for this thread, and gives the error that travels in its place. These two need the GIL.
Error hold_interrupt(nanobind::python_error& raised);
// Makes the kept exception Python's current one. False if there is none.
bool raise_held_interrupt();

}  // namespace xpu::python
