add_executable(bench_host host.cpp)
target_link_libraries(bench_host PRIVATE tilewright_tuner tilewright_internal)

if(TARGET CUDA::cublasLt)
  add_executable(bench_peers peers.cpp cublaslt.cpp)
  target_link_libraries(bench_peers PRIVATE tilewright_tuner tilewright_internal CLI11::CLI11 CUDA::cublasLt)
endif()
