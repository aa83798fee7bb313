# Finds the headers that the build needs, and adds them to `tilewright_internal`. Nothing is linked: the libraries are
# used header-only, and the driver and NVRTC are loaded at run time.

include(FetchContent)

# Takes the folder with `header` from the system, else from the library's own repository.
function(tilewright_use_headers name header repository tag folder)
  find_path(TILEWRIGHT_${name}_HEADERS "${header}")
  set(headers "${TILEWRIGHT_${name}_HEADERS}")
  if(NOT headers)
    message(STATUS "${name} is not installed, so ${tag} is fetched")
    # A subfolder that does not exist keeps the library's own build out of ours.
    FetchContent_Declare(tilewright_${name} GIT_REPOSITORY "https://github.com/${repository}" GIT_TAG ${tag}
                         GIT_SHALLOW ON SOURCE_SUBDIR headers-only)
    FetchContent_MakeAvailable(tilewright_${name})
    FetchContent_GetProperties(tilewright_${name} SOURCE_DIR source)
    set(headers "${source}/${folder}")
  endif()
  target_include_directories(tilewright_internal SYSTEM INTERFACE "${headers}")
endfunction()

tilewright_use_headers(fmt fmt/format.h fmtlib/fmt 12.2.0 include)
tilewright_use_headers(json nlohmann/json.hpp nlohmann/json v3.11.3 include)
tilewright_use_headers(cli11 CLI/CLI.hpp CLIUtils/CLI11 v2.7.2 include)
tilewright_use_headers(xxhash xxhash.h Cyan4973/xxHash v0.8.2 .)
target_compile_definitions(tilewright_internal INTERFACE FMT_HEADER_ONLY)

# A toolkit, or NVIDIA's wheels: in a Python build's environment, or where scripts/install-dependencies puts them.
set(cuda_hints "${CUDAToolkit_ROOT}" ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda /opt/cuda "${PROJECT_BINARY_DIR}/cuda")
set(cuda_parts . nvidia/cu13 nvidia/cuda_nvrtc nvidia/cuda_runtime)
list(TRANSFORM cuda_parts APPEND /include OUTPUT_VARIABLE cuda_include_folders)
list(TRANSFORM cuda_parts APPEND /lib OUTPUT_VARIABLE cuda_library_folders)
find_path(CUDA_INCLUDE_DIR cudaTypedefs.h HINTS ${cuda_hints} PATH_SUFFIXES ${cuda_include_folders})
find_path(NVRTC_INCLUDE_DIR nvrtc.h HINTS ${cuda_hints} PATH_SUFFIXES ${cuda_include_folders})
find_library(NVRTC_LIBRARY NAMES nvrtc libnvrtc.so.13 libnvrtc.so.12 NAMES_PER_DIR HINTS ${cuda_hints}
             PATH_SUFFIXES lib64 ${cuda_library_folders})
if(NOT CUDA_INCLUDE_DIR OR NOT NVRTC_INCLUDE_DIR OR NOT NVRTC_LIBRARY)
  message(FATAL_ERROR "NVRTC or the CUDA headers were not found. Set CUDA_HOME to a CUDA toolkit (12.0 or later), or to "
                      "a folder made by `pip install --target FOLDER nvidia-cuda-nvrtc nvidia-cuda-runtime`.")
endif()
target_include_directories(tilewright_internal SYSTEM INTERFACE "${CUDA_INCLUDE_DIR}" "${NVRTC_INCLUDE_DIR}")
