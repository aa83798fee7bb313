target_sources(tilewright_runtime PRIVATE
  bindings.cpp
  compiler.cpp
  context.cpp
  driver.cpp
  executable.cpp
  glue.cpp
  gpu.cpp
  nvrtc.cpp
  overlap.cpp
  plan.cpp
  precompiler.cpp
  sequence.cpp
  sparse_map.cpp
  text.cpp
  tensor/check.cpp
  tensor/gemm_of.cpp
)
