#include "ffi/python/bindings.h"
#include "ffi/python/interrupts.h"

NB_MODULE(_native, module) {
  using namespace xpu::python;
  nb::set_leak_warnings(false);  // JAX's caches hold programs until the process ends
  define_error_type(module);
  install_interrupt_hooks();
  define_devices(module);
  define_dlpack(module);
  define_programs(module);
  define_xla(module);
}
