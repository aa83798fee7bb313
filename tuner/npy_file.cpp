// NumPy's .npy format, as far as a cloud needs it.
#include <algorithm>
#include <limits>
#include <regex>
#include <utility>

#include "cache/files.hpp"
#include "common/errors.hpp"
#include "templates/spec/map.cuh"
#include "tilewright/cloud.hpp"

namespace tilewright {
namespace {

constexpr std::size_t max_file_bytes = std::size_t{4} << 30;
constexpr std::size_t max_header_bytes = 4096;

u64 unsigned_in(std::string_view bytes, bool big_endian) {
  u64 value = 0;
  for (std::size_t i = 0; i < bytes.size(); ++i)
    value = value << 8 | static_cast<unsigned char>(bytes[big_endian ? i : bytes.size() - 1 - i]);
  return value;
}

std::string_view take(std::string_view& rest, u64 bytes, const char* what) {
  if (rest.size() < bytes) refuse("it is truncated: {} needs {} bytes, but {} are left", what, bytes, rest.size());
  return std::exchange(rest, rest.substr(bytes)).substr(0, bytes);
}

/// A value of the header, which is a Python dictionary.
std::string field(const std::string& header, const std::string& key, const std::string& pattern) {
  std::smatch found;
  if (!std::regex_search(header, found, std::regex("['\"]" + key + "['\"] *: *" + pattern)))
    refuse("its header has no usable '{}'", key);
  return found[1];
}

Cloud parse_cloud(std::string_view rest) {
  if (!rest.starts_with("\x93NUMPY")) refuse("it is not an .npy file");
  const int version = static_cast<unsigned char>(take(rest, 8, "the version")[6]);
  const u64 header_bytes = unsigned_in(take(rest, version == 1 ? 2 : 4, "the header's length"), false);
  if (header_bytes > max_header_bytes)
    refuse("its header has {} bytes, but the limit is {}", header_bytes, max_header_bytes);
  const std::string header(take(rest, header_bytes, "the header"));

  const std::string type = field(header, "descr", R"(['"]([^'"]{0,40})['"])");
  if (!std::regex_match(type, std::regex("[<>]i[248]")))
    refuse("it holds '{}', but coordinates are int16, int32 or int64", type);
  const std::string shape = field(header, "shape", R"((\([^)]{0,80}\)))");
  std::smatch sizes;
  if (!std::regex_match(shape, sizes, std::regex(R"(\( *(\d{1,12})L? *, *([34])L? *,? *\))")))
    refuse("its shape is {}, but a cloud is (rows, 4) for (batch, x, y, z), or (rows, 3) for (batch, x, y)", shape);
  const u64 rows = std::stoull(sizes[1]);
  const u64 columns = std::stoull(sizes[2]);
  const u64 width = type[2] - '0';
  const bool by_column = field(header, "fortran_order", "(True|False)") == "True";

  const std::string_view data = take(rest, rows * columns * width, "the array");
  Cloud cloud{int(columns) - 1, std::vector<std::int32_t>(rows * columns)};
  for (u64 i = 0; i < rows * columns; ++i) {
    const u64 place = by_column ? i % columns * rows + i / columns : i;
    const i64 value =
        i64(unsigned_in(data.substr(place * width, width), type[0] == '>') << (64 - 8 * width)) >> (64 - 8 * width);
    cloud.coords[i] = std::int32_t(value);
    if (cloud.coords[i] != value) refuse("row {} has the value {}, outside the supported range", i / columns, value);
  }
  return cloud;
}

}  // namespace

Cloud read_cloud(const std::filesystem::path& path) {
  const std::string bytes = read_file(path, max_file_bytes);
  return with_subject(path.string(), [&] { return parse_cloud(bytes); });
}

}  // namespace tilewright
