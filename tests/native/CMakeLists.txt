file(GLOB test_sources CONFIGURE_DEPENDS *.cc)
add_executable(native_tests ${test_sources} ${PROJECT_SOURCE_DIR}/ffi/drivers/mpi.cc)
target_include_directories(native_tests SYSTEM PRIVATE ${PJRT_INCLUDE_DIR})
target_link_libraries(native_tests PRIVATE xpu_runtime xpu_pjrt xpu_ffi_handler)
