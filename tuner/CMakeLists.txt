target_sources(tilewright_tuner_core PRIVATE
  cloud.cpp
  connection.cpp
  known_device.cpp
  machine.cpp
  npy_file.cpp
  operands.cpp
  pack.cpp
  reference_expression.cpp
  reference_map.cpp
  sample_map.cpp
  search.cpp
  runner.cpp
  testbed.cpp
  timing.cpp
  tune.cpp
  worker.cpp
  workload.cpp
)

# The library carries a worker program, which is built from the same core.
add_executable(tilewright_worker worker_main.cpp)
target_link_libraries(tilewright_worker PRIVATE tilewright_tuner_core tilewright_runtime tilewright_internal)
target_link_options(tilewright_worker PRIVATE -s)
set(worker_file "${PROJECT_BINARY_DIR}/generated/worker")
add_custom_command(OUTPUT "${worker_file}" DEPENDS tilewright_worker
                   COMMAND "${CMAKE_COMMAND}" -E copy "$<TARGET_FILE:tilewright_worker>" "${worker_file}")
add_custom_target(tilewright_worker_file DEPENDS "${worker_file}")
add_dependencies(tilewright_tuner tilewright_worker_file)
target_sources(tilewright_tuner PRIVATE library.cpp worker_program.cpp $<TARGET_OBJECTS:tilewright_tuner_core>)
set_source_files_properties(worker_program.cpp TARGET_DIRECTORY tilewright_tuner PROPERTIES
                            COMPILE_DEFINITIONS TILEWRIGHT_WORKER_FILE="${worker_file}" COMPILE_OPTIONS -fno-lto
                            OBJECT_DEPENDS "${worker_file}")
set_target_properties(tilewright_tuner tilewright_worker PROPERTIES UNITY_BUILD OFF)

target_sources(tilewright_calibration PRIVATE
  calibration/calibrate.cpp
  calibration/fit.cpp
  calibration/probes.cpp
  calibration/trials.cpp
)

target_sources(tilewright PRIVATE
  cli/calibrate.cpp
  cli/common.cpp
  cli/deploy.cpp
  cli/inspect.cpp
  cli/main.cpp
  cli/measure.cpp
  cli/output.cpp
  cli/report.cpp
  cli/tune.cpp
)
