cmake_minimum_required(VERSION 4.4)
project(tilewright VERSION 0.1.0 LANGUAGES CXX)

option(TILEWRIGHT_BUILD_TESTS "Build the tests, the examples and the benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(TILEWRIGHT_BUILD_PYTHON "Build the Python package" OFF)
option(TILEWRIGHT_BUILD_PROVIDER "Build the execution provider, which needs the headers of ONNX Runtime" OFF)
option(TILEWRIGHT_WARNINGS_AS_ERRORS "Fail on a compiler warning" OFF)
option(TILEWRIGHT_STATIC_LIBSTDCXX "Let the programs and the Python module load beside an older libstdc++" ON)

if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  message(FATAL_ERROR "Tilewright needs GCC 13 or later, and ${CMAKE_CXX_COMPILER} is ${CMAKE_CXX_COMPILER_VERSION}. "
                      "Set CXX to a later one, and configure a new build folder.")
endif()

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# Most of a file's time, in the compiler and in clang-tidy, goes to the libraries' headers. So the files of a
# target are built as one, and the names in their anonymous namespaces must not clash.
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set(CMAKE_UNITY_BUILD ON)
endif()
if(NOT DEFINED CMAKE_UNITY_BUILD_BATCH_SIZE)
  set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
endif()
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")
if(TILEWRIGHT_STATIC_LIBSTDCXX)
  add_link_options(-static-libstdc++)
endif()

include(cmake/Embed.cmake)
include(cmake/WgmmaOperands.cmake)

find_package(Threads REQUIRED)

# What every target of the project is compiled with.
add_library(tilewright_internal INTERFACE)
include(cmake/Dependencies.cmake)
target_include_directories(tilewright_internal INTERFACE "${PROJECT_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}/include")
target_compile_definitions(tilewright_internal INTERFACE TILEWRIGHT_VERSION="${PROJECT_VERSION}")
if(NOT SKBUILD)  # A wheel runs on other machines.
  target_compile_definitions(tilewright_internal INTERFACE TILEWRIGHT_BUILD_NVRTC="${NVRTC_LIBRARY}")
endif()
target_compile_options(tilewright_internal INTERFACE -Wall -Wextra -ffp-contract=off
                                                     $<$<BOOL:${TILEWRIGHT_WARNINGS_AS_ERRORS}>:-Werror>)

function(tilewright_library name)
  add_library(tilewright_${name} STATIC)
  add_library(tilewright::${name} ALIAS tilewright_${name})
  target_compile_features(tilewright_${name} PUBLIC cxx_std_20)  # All that the public headers need.
  target_include_directories(tilewright_${name} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                                       $<INSTALL_INTERFACE:include>)
  target_link_libraries(tilewright_${name} PRIVATE $<BUILD_INTERFACE:tilewright_internal>)
  # A shared library that links this one exports none of our copies of fmt and json.
  set_target_properties(tilewright_${name} PROPERTIES EXPORT_NAME ${name} CXX_VISIBILITY_PRESET hidden
                                                      VISIBILITY_INLINES_HIDDEN ON)
endfunction()

tilewright_library(runtime)
target_link_libraries(tilewright_runtime PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
add_library(tilewright_tuner_core OBJECT)
target_link_libraries(tilewright_tuner_core PRIVATE tilewright_internal)
set_target_properties(tilewright_tuner_core PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
tilewright_library(tuner)
target_link_libraries(tilewright_tuner PUBLIC tilewright_runtime)
tilewright_library(calibration)  # Apart, so that only the program compiles Eigen.
target_link_libraries(tilewright_calibration PUBLIC tilewright_tuner)
add_executable(tilewright)
target_link_libraries(tilewright PRIVATE tilewright_calibration tilewright_internal)

foreach(folder common templates generator cache runtime tuner)
  add_subdirectory(${folder})
endforeach()

set(wgmma_operands "${PROJECT_BINARY_DIR}/generated/templates/ptx/wgmma_operands.cuh")
tilewright_write_wgmma_operands("${wgmma_operands}")
tilewright_embed(tilewright_runtime embedded_templates ${templates} "${wgmma_operands}"
                 "${PROJECT_SOURCE_DIR}/include/tilewright/types.hpp")
tilewright_embed(tilewright_runtime embedded_cache "${PROJECT_SOURCE_DIR}/cache/h100.json")
tilewright_embed(tilewright_runtime embedded_model "${PROJECT_SOURCE_DIR}/cache/h100_model.json")
tilewright_embed(tilewright_tuner_core embedded_reference "${PROJECT_SOURCE_DIR}/tuner/reference.cuh")

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
set(package_dir "${CMAKE_INSTALL_LIBDIR}/cmake/tilewright")
write_basic_package_version_file(tilewright-config-version.cmake COMPATIBILITY SameMajorVersion)
install(TARGETS tilewright)
install(TARGETS tilewright_runtime tilewright_tuner EXPORT tilewright-targets)
install(DIRECTORY include/tilewright TYPE INCLUDE)
install(EXPORT tilewright-targets NAMESPACE tilewright:: DESTINATION "${package_dir}")
install(FILES cmake/tilewright-config.cmake "${PROJECT_BINARY_DIR}/tilewright-config-version.cmake"
        DESTINATION "${package_dir}")

if(TILEWRIGHT_BUILD_PYTHON)
  add_subdirectory(python)
endif()

if(TILEWRIGHT_BUILD_PROVIDER OR TILEWRIGHT_BUILD_PYTHON)
  add_subdirectory(onnxruntime)
endif()

if(TILEWRIGHT_BUILD_TESTS)
  enable_testing()
  # Only the examples and the comparison with cuBLASLt need more of the toolkit than NVRTC.
  find_package(CUDAToolkit QUIET)
  if(CUDAToolkit_FOUND)
    add_subdirectory(examples)
  endif()
  add_subdirectory(bench)
  add_subdirectory(tests)
endif()
