find_package(GTest REQUIRED)
include(GoogleTest)

add_library(tilewright_test_support STATIC support.cpp)
target_link_libraries(tilewright_test_support PUBLIC tilewright_tuner tilewright_internal GTest::gmock_main)
target_compile_definitions(tilewright_test_support PUBLIC TILEWRIGHT_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
                                                          TILEWRIGHT_HOST_COMPILER="${CMAKE_CXX_COMPILER}")
# The tests spend their time in the libraries, and build much faster like this.
target_compile_options(tilewright_test_support PUBLIC -O1)

file(GLOB cpu_tests CONFIGURE_DEPENDS *_test.cpp twin/*.cpp)
add_executable(tilewright_tests ${cpu_tests})
target_link_libraries(tilewright_tests PRIVATE tilewright_test_support)
set_target_properties(tilewright_tests PROPERTIES ENABLE_EXPORTS ON)  # Kernels built for the twin call back into it.
add_dependencies(tilewright_tests tilewright)
gtest_discover_tests(tilewright_tests PROPERTIES ENVIRONMENT "TILEWRIGHT_CACHE_DIR=${PROJECT_BINARY_DIR}/store")
