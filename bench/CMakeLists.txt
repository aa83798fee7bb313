# What they time is in the libraries, and they build much faster like this.
add_compile_options($<$<CONFIG:Release>:-O1>)

add_executable(bench_host host.cpp)
target_link_libraries(bench_host PRIVATE tilewright_tuner tilewright_internal)

add_executable(bench_search search.cpp)
target_link_libraries(bench_search PRIVATE tilewright_tuner tilewright_internal)

find_library(CUDNN_LIBRARY cudnn HINTS ${cuda_hints} PATH_SUFFIXES lib64 lib)
if(TARGET CUDA::cublasLt AND CUDNN_LIBRARY)
  add_executable(bench_peers peers.cpp cublaslt.cpp cudnn.cpp)
  target_link_libraries(bench_peers PRIVATE tilewright_tuner tilewright_internal CUDA::cublasLt "${CUDNN_LIBRARY}")
else()
  message(STATUS "bench_peers needs cuBLASLt and cuDNN, and is left out")
endif()
