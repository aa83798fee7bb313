find_package(GTest REQUIRED)
include(GoogleTest)

add_library(tilewright_test_support STATIC support/random.cpp support/sparse.cpp support/support.cpp)
target_link_libraries(tilewright_test_support PUBLIC tilewright_tuner tilewright_internal GTest::gmock_main)
target_compile_definitions(tilewright_test_support PUBLIC TILEWRIGHT_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
# The tests spend their time in the libraries, and build much faster like this.
target_compile_options(tilewright_test_support PUBLIC $<$<CONFIG:Release>:-O1>)

add_library(tilewright_twin OBJECT twin/grid.cpp twin/machine.cpp twin/mbarrier.cpp twin/memory.cpp twin/tma.cpp
                                   twin/wgmma.cpp)
target_link_libraries(tilewright_twin PRIVATE tilewright_tuner tilewright_internal INTERFACE tilewright_test_support)
target_compile_definitions(tilewright_twin PRIVATE TILEWRIGHT_HOST_COMPILER="${CMAKE_CXX_COMPILER}")
target_compile_options(tilewright_twin PRIVATE $<$<CONFIG:Release>:-O3>)  # Tests spend much of their time here.

# Apart from the program, whose dependencies would hold their compilation back until all else is built.
add_library(tilewright_test_cases OBJECT
  cache/cache_test.cpp
  generator/compile_test.cpp
  generator/expression_test.cpp
  generator/fusion_test.cpp
  generator/generator_test.cpp
  generator/problem_test.cpp
  generator/version_test.cpp
  runtime/run_values_test.cpp
  runtime/tensor_test.cpp
  templates/conv_test.cpp
  templates/epilogue_test.cpp
  templates/glue_test.cpp
  templates/gradient_test.cpp
  templates/packing_test.cpp
  templates/sparse_test.cpp
  templates/twin_test.cpp
  templates/warpgroup_test.cpp
  twin/rules_test.cpp
  tuner/calibration_test.cpp
  tuner/cli_test.cpp
  tuner/cloud_test.cpp
  tuner/fleet_test.cpp
  tuner/machines_test.cpp
  tuner/operands_test.cpp
  tuner/pack_test.cpp
  tuner/report_test.cpp
  tuner/search_test.cpp
  tuner/testbed_test.cpp
  tuner/workload_test.cpp
)
target_link_libraries(tilewright_test_cases PUBLIC tilewright_calibration tilewright_test_support)
add_executable(tilewright_tests)
target_link_libraries(tilewright_tests PRIVATE tilewright_test_cases tilewright_twin)
set_target_properties(tilewright_tests PROPERTIES ENABLE_EXPORTS ON)  # Kernels built for the twin call back into it.
add_dependencies(tilewright_tests tilewright)
gtest_discover_tests(tilewright_tests PROPERTIES ENVIRONMENT "TILEWRIGHT_CACHE_DIR=${PROJECT_BINARY_DIR}/store")

# scripts/test installs it.
file(GLOB oldest_nvrtc "${PROJECT_BINARY_DIR}/oldest-nvrtc/nvidia/cuda_nvrtc/lib/libnvrtc.so.12")
add_test(NAME OldestNvrtc COMMAND tilewright_tests --gtest_filter=Compile.EveryKindOfWarpgroupKernelOverlapsItsWgmma)
set_tests_properties(OldestNvrtc PROPERTIES ENVIRONMENT "TILEWRIGHT_NVRTC=${oldest_nvrtc}"
                                            DISABLED $<NOT:$<BOOL:${oldest_nvrtc}>>)

add_executable(tilewright_gpu_tests
  gpu/fleet_test.cpp
  gpu/kernels_test.cpp
  gpu/library_test.cpp
  gpu/sequence_test.cpp
  gpu/sparse_test.cpp
)
target_link_libraries(tilewright_gpu_tests PRIVATE tilewright_test_support)
add_dependencies(tilewright_gpu_tests tilewright)
gtest_discover_tests(tilewright_gpu_tests TEST_PREFIX "Gpu."
                     PROPERTIES RESOURCE_LOCK gpu ENVIRONMENT "TILEWRIGHT_CACHE_DIR=${PROJECT_BINARY_DIR}/store")

add_library(tilewright_fake_functions OBJECT fake_driver/functions.cpp)
target_link_libraries(tilewright_fake_functions PUBLIC tilewright_internal)

# A test finds this as libcuda.so.1 by putting its folder in LD_LIBRARY_PATH.
add_library(tilewright_fake_driver MODULE fake_driver/driver.cpp)
target_link_libraries(tilewright_fake_driver PRIVATE tilewright_fake_functions)
set_target_properties(tilewright_fake_driver PROPERTIES OUTPUT_NAME cuda SUFFIX ".so.1"
                                                        LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/fake_driver")
add_dependencies(tilewright_tests tilewright_fake_driver)

# A folder like that of NVIDIA's wheel, which is not on the loader's path. Any library serves as the builtins.
add_library(tilewright_fake_nvrtc MODULE fake_driver/nvrtc.cpp)
add_library(tilewright_fake_builtins SHARED fake_driver/nvrtc.cpp)
set_target_properties(tilewright_fake_nvrtc PROPERTIES OUTPUT_NAME nvrtc)
set_target_properties(tilewright_fake_builtins PROPERTIES OUTPUT_NAME nvrtc-builtins SOVERSION 12.4)
set_target_properties(tilewright_fake_nvrtc tilewright_fake_builtins PROPERTIES
                      LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/fake_nvrtc")
add_dependencies(tilewright_fake_driver tilewright_fake_nvrtc tilewright_fake_builtins)

add_executable(tilewright_planner planner/main.cpp)
target_link_libraries(tilewright_planner PRIVATE tilewright_tuner tilewright_internal)

# The same, with all of the runtime built again under ThreadSanitizer.
get_target_property(runtime_sources tilewright_runtime SOURCES)
list(FILTER runtime_sources EXCLUDE REGEX /generated/)  # Embedded files are constants, which the library supplies.
add_executable(tilewright_planner_tsan planner/main.cpp ${runtime_sources})
target_link_libraries(tilewright_planner_tsan PRIVATE tilewright_tuner tilewright_internal)
target_compile_options(tilewright_planner_tsan PRIVATE -O0 -fsanitize=thread)
target_link_options(tilewright_planner_tsan PRIVATE -fsanitize=thread)
set_target_properties(tilewright_planner_tsan PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
add_dependencies(tilewright_tests tilewright_planner tilewright_planner_tsan)

if(TILEWRIGHT_BUILD_PYTHON)
  add_library(tilewright_twin_driver SHARED twin/driver.cpp)
  target_link_libraries(tilewright_twin_driver PRIVATE tilewright_twin tilewright_fake_functions)
  target_compile_definitions(tilewright_twin_driver PRIVATE TWIN_LIBRARIES="${PROJECT_BINARY_DIR}/twin")
  target_link_options(tilewright_twin_driver PRIVATE LINKER:--exclude-libs,ALL)
  set_target_properties(tilewright_twin_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                                                          LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/twin_driver")

  file(GLOB python_tests CONFIGURE_DEPENDS ../python/tests/test_*.py install/test_*.py)
  foreach(file IN LISTS python_tests)
    cmake_path(GET file STEM name)
    add_test(NAME Python.${name} COMMAND "${Python_EXECUTABLE}" -m pytest "${file}" -o "pythonpath=${PROJECT_BINARY_DIR}/python")
    set_tests_properties(Python.${name} PROPERTIES SKIP_REGULAR_EXPRESSION "=== [0-9]+ skipped[^=]* ==="
                                                   ENVIRONMENT "TILEWRIGHT_BUILD=${PROJECT_BINARY_DIR}")
  endforeach()
  # It takes the longest, and builds on one core so that the others can run beside it.
  set_tests_properties(Python.test_install PROPERTIES COST 1000)
endif()
