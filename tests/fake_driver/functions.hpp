// The fake driver's functions. Each reads only the leading arguments that it needs.
#pragma once

#include <map>
#include <string_view>

using Functions = std::map<std::string_view, void*>;

template <class Function>
void* erased(Function* function) {
  return reinterpret_cast<void*>(function);
}

/// One that it does not know does nothing, and succeeds.
void* fake_function(std::string_view symbol);
