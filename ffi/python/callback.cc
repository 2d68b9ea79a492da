#include "ffi/python/callback.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>

#include "ffi/python/interrupts.h"

namespace xpu::python {

SharedObject share(nb::handle object) {
  auto drop = [](nb::object* shared) {
    try {
      if (nb::is_alive()) with_python([&] { delete shared; });
    } catch (const Error&) {
      // The process is exiting, and the object goes with it.
    }
  };
  return {new nb::object(nb::borrow(object)), drop};
}

void define_error_type(nb::module_& module) {
  PyObject* type = PyErr_NewException("jax_xpu._native.Error", PyExc_RuntimeError, nullptr);
  module.attr("Error") = nb::handle(type);
  auto translate = [](const std::exception_ptr& exception, void* payload) {
    try {
      std::rethrow_exception(exception);
    } catch (const Error& error) {
      if (error.code() == ErrorCode::kCancelled && raise_held_interrupt()) return;
      nb::handle type(static_cast<PyObject*>(payload));
      nb::object raised = type(to_bytes(error.what()).attr("decode")("utf-8", "replace"));
      raised.attr("code") = static_cast<int>(error.code());
      PyErr_SetObject(type.ptr(), raised.ptr());
    }
  };
  nb::register_exception_translator(translate, type);
}

Error to_error(nb::python_error& error) {
  if (!error.matches(PyExc_Exception)) return hold_interrupt(error);
  nb::object described = nb::module_::import_("jax_xpu._errors").attr("describe")(error.value());
  auto [code, message] = nb::cast<std::pair<int, std::string>>(described);
  return Error(static_cast<ErrorCode>(code), message);
}

}  // namespace xpu::python
