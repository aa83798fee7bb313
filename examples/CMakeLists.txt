# Builds inside Tilewright, or by itself against an installed copy. The examples use the CUDA runtime for their
# own memory, as most programs do; Tilewright itself does not.
cmake_minimum_required(VERSION 3.22)
project(tilewright_examples LANGUAGES CXX)

if(NOT TARGET tilewright::runtime)
  find_package(tilewright REQUIRED)
endif()
find_package(CUDAToolkit REQUIRED)

add_executable(example_gemm gemm.cpp)
target_link_libraries(example_gemm PRIVATE tilewright::runtime CUDA::cudart_static)
