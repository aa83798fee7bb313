find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module OPTIONAL_COMPONENTS ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_core STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS
  bindings/arrays.cpp
  bindings/expression.cpp
  bindings/fusion.cpp
  bindings/module.cpp
  bindings/onnx.cpp
  bindings/plan.cpp
  bindings/sequence.cpp
  bindings/sparse_map.cpp
)
target_link_libraries(_core PRIVATE tilewright_onnx tilewright::tuner tilewright_internal)
# PyTorch has an fmt and a libstdc++ of its own.
target_link_options(_core PRIVATE LINKER:--exclude-libs,ALL)

if(SKBUILD)
  install(TARGETS _core DESTINATION tilewright COMPONENT python)
  install(TARGETS tilewright DESTINATION tilewright/bin COMPONENT python)
  return()
endif()

# Outside a wheel, PYTHONPATH=build/python gives the package.
set_target_properties(nanobind-static PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
set(package "${CMAKE_CURRENT_BINARY_DIR}/tilewright")
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${package}")
# pyproject.toml has the same entry point, for a wheel.
set(metadata "${package}-${PROJECT_VERSION}.dist-info")
file(WRITE "${metadata}/METADATA" "Metadata-Version: 2.1\nName: tilewright\nVersion: ${PROJECT_VERSION}\n")
file(WRITE "${metadata}/entry_points.txt" "[torch_dynamo_backends]\ntilewright = tilewright.torch.backend:backend\n")
add_custom_target(python_package ALL
  COMMAND "${CMAKE_COMMAND}" -E copy_directory "${CMAKE_CURRENT_SOURCE_DIR}/tilewright" "${package}"
  COMMAND "${CMAKE_COMMAND}" -E copy_if_different "$<TARGET_FILE:tilewright>" "${package}/bin/tilewright"
  DEPENDS _core tilewright)
