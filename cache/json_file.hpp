// JSON as people save it: a byte order mark, CRLF and comments are all accepted.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include <cstddef>
#include <filesystem>
#include <string_view>

namespace tilewright {

constexpr std::size_t max_json_bytes = std::size_t{256} << 20;
constexpr std::size_t max_json_depth = 16;
constexpr std::size_t max_json_keys = 256;  // In one object.

/// Throws InputError for bad syntax, a repeated key, or anything past the limits.
nlohmann::ordered_json parse_json(std::string_view text);

/// Errors name the file.
nlohmann::ordered_json read_json_file(const std::filesystem::path& path);

/// The list of a file {"problems": [...]}.
nlohmann::ordered_json read_workload_list(const std::filesystem::path& path);

}  // namespace tilewright
