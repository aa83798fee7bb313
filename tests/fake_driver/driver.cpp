// The fake driver as libcuda.so.1.
#include <cuda.h>

#include "tests/fake_driver/functions.hpp"

CUresult cuGetProcAddress(const char* symbol, void** pfn, int /*version*/, cuuint64_t /*flags*/,
                          CUdriverProcAddressQueryResult* /*status*/) {
  *pfn = fake_function(symbol);
  return CUDA_SUCCESS;
}
