# The matching needs no header of ONNX Runtime. The Python package has it too, for `python -m tilewright.onnx`.
tilewright_library(onnx)
target_sources(tilewright_onnx PRIVATE
  lowering/builder.cpp
  lowering/layers.cpp
  lowering/listing.cpp
  lowering/lowering.cpp
  lowering/pixel_pairs.cpp
  lowering/program.cpp
  lowering/quantized_layers.cpp
  lowering/tensor.cpp
  lowering/views.cpp
  lowering/windows.cpp
  model/model.cpp
  model/node_reader.cpp
  model/nodes/arithmetic.cpp
  model/nodes/fused.cpp
  model/nodes/images.cpp
  model/nodes/integers.cpp
  model/nodes/layers.cpp
  model/nodes/lists.cpp
  model/nodes/qlinear.cpp
  model/nodes/quantization.cpp
  model/nodes/reductions.cpp
  model/nodes/views.cpp
  model/partition.cpp
  model/translate.cpp
  model/windows.cpp
)
target_link_libraries(tilewright_onnx PUBLIC tilewright_runtime)
# It only prepares runs, and builds much faster like this.
target_compile_options(tilewright_onnx PRIVATE $<$<CONFIG:Release>:-O1>)
if(NOT TILEWRIGHT_BUILD_PROVIDER)
  return()
endif()

# A library that is built with these headers loads in this version of ONNX Runtime and in every later one.
find_path(ONNXRUNTIME_INCLUDE_DIR onnxruntime_ep_c_api.h
          HINTS "${ONNXRUNTIME_ROOT}" ENV ONNXRUNTIME_ROOT "${PROJECT_BINARY_DIR}/onnxruntime-cpp" ENV CONDA_PREFIX
          PATH_SUFFIXES include include/onnxruntime include/onnxruntime/core/session)
if(NOT ONNXRUNTIME_INCLUDE_DIR)
  message(FATAL_ERROR "The headers of ONNX Runtime 1.24 or later were not found. Set ONNXRUNTIME_ROOT to one of its "
                      "release archives, unpacked, or to a conda environment that has onnxruntime-cpp.")
endif()

add_library(onnxruntime_ep_tilewright MODULE
  execution/subgraph.cpp
  plugin/factory.cpp
  plugin/memory.cpp
  plugin/provider.cpp
  plugin/read_model.cpp
)
target_include_directories(onnxruntime_ep_tilewright SYSTEM PRIVATE "${ONNXRUNTIME_INCLUDE_DIR}")
target_link_libraries(onnxruntime_ep_tilewright PRIVATE tilewright_onnx tilewright_internal)
# It stays loaded, because its kernels do.
target_link_options(onnxruntime_ep_tilewright PRIVATE LINKER:--exclude-libs,ALL LINKER:-z,nodelete LINKER:-z,defs)
set_target_properties(onnxruntime_ep_tilewright PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)

if(SKBUILD)
  install(TARGETS onnxruntime_ep_tilewright DESTINATION onnxruntime_ep_tilewright COMPONENT provider)
  return()
endif()
install(TARGETS onnxruntime_ep_tilewright DESTINATION "${CMAKE_INSTALL_LIBDIR}")

# Outside a wheel, PYTHONPATH=build/python gives the package.
set(package "${PROJECT_BINARY_DIR}/python/onnxruntime_ep_tilewright")
set_target_properties(onnxruntime_ep_tilewright PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${package}")
foreach(name __init__.py _nvrtc.py)
  configure_file(onnxruntime_ep_tilewright/${name} "${package}/${name}" COPYONLY)
endforeach()
