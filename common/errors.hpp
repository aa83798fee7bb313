// Formatted errors, and the answer of a legality rule.
#pragma once

#include <fmt/format.h>

#include <optional>
#include <string>
#include <string_view>

#include "tilewright/error.hpp"

namespace tilewright {

/// Why a config cannot serve, or nothing if it can.
using Rejection = std::optional<std::string>;

/// Throws InputError.
template <class... Arguments>
[[noreturn]] void refuse(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  throw InputError(fmt::format(format, std::forward<Arguments>(arguments)...));
}

/// Returns what `action` does. An InputError from it is thrown again with `subject`, such as a file's name, in front.
auto with_subject(std::string_view subject, auto action) {
  try {
    return action();
  } catch (const InputError& error) {
    refuse("{}: {}", subject, error.what());
  }
}

/// A handler for warnings that are given elsewhere.
inline void ignore_warning(const std::string& /*message*/) {}

/// Throws Error.
template <class... Arguments>
[[noreturn]] void fail(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  throw Error(fmt::format(format, std::forward<Arguments>(arguments)...));
}

}  // namespace tilewright
