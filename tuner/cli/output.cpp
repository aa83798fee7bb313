#include "tuner/cli/output.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "cache/files.hpp"

namespace tilewright::cli {
namespace {

bool on_terminal() { return isatty(STDERR_FILENO) != 0; }

void clear_progress() {
  if (on_terminal()) std::fputs("\r\x1b[K", stderr);
}

std::string one_line(std::string text) {
  std::ranges::replace(text, '\n', ' ');
  return printable(std::move(text));
}

std::string cell_text(const Json& value) {
  if (value.is_null()) return "-";
  if (value.is_boolean()) return value.get<bool>() ? "yes" : "no";
  if (value.is_number_float()) return fmt::format("{:.2f}", value.get<double>());
  return value.is_string() ? one_line(value.get<std::string>()) : value.dump();
}

}  // namespace

std::string printable(std::string text) {
  std::ranges::replace_if(text, [](unsigned char c) { return std::iscntrl(c) != 0 && c != '\n'; }, '?');
  return text;
}

void complain(const std::string& kind, const std::string& message) {
  clear_progress();
  fmt::print(stderr, "tilewright: {}: {}\n", kind, printable(message));
}

void warn(const std::string& message) { complain("warning", message); }

void Results::print(const Json& row) {
  clear_progress();
  if (json_) {
    fmt::print("{}\n", row.dump(-1, ' ', false, Json::error_handler_t::replace));
  } else {
    std::vector<std::string> headings;
    std::vector<std::string> cells;
    for (const Column& column : columns_) {
      headings.push_back(column.heading);
      cells.push_back(cell_text(row.contains(column.key) ? row[column.key] : Json()));
    }
    if (!std::exchange(headed_, true)) print_cells(headings);
    print_cells(cells);
  }
  if (std::fflush(stdout) != 0) fail("cannot write the results: {}", last_error());
}

void Results::print_cells(const std::vector<std::string>& cells) const {
  std::string line;
  for (std::size_t i = 0; i < cells.size(); ++i) {
    const int width = columns_[i].width;
    line += width < 0 ? fmt::format("{:<{}}  ", cells[i], -width) : fmt::format("{:>{}}  ", cells[i], width);
  }
  fmt::print("{}\n", line.erase(line.find_last_not_of(' ') + 1));
}

Progress::Progress(std::size_t index, std::size_t count, const std::string& name)
    : label_(fmt::format("[{}/{}] {}", index + 1, count, one_line(name))) {
  if (on_terminal()) {
    show(0, 0);
  } else {
    fmt::print(stderr, "{}\n", label_);
  }
}

Progress::~Progress() { clear_progress(); }

void Progress::show(std::size_t done, std::size_t total) const {
  constexpr std::size_t width = 20;
  if (!on_terminal()) return;
  const std::string bar(done * width / std::max<std::size_t>(total, 1), '#');
  fmt::print(stderr, "\r\x1b[K{:.44} [{:<{}}] {}/{}", label_, bar, width, done, total);
}

}  // namespace tilewright::cli
