// `show --html`: a cache as one page that needs no other file and runs no script.
#pragma once

#include <string>
#include <vector>

#include "cache/cache_file.hpp"

namespace tilewright::cli {

std::string html_report(const std::string& title, const std::vector<Entry>& entries);

}  // namespace tilewright::cli
