#include "cache/json_file.hpp"

#include <algorithm>
#include <vector>

#include "cache/files.hpp"
#include "generator/json_fields.hpp"

namespace tilewright {
namespace {

/// Enforces the limits before a document is built, since copying a deep one would overflow the stack.
class LimitCheck final : public nlohmann::json_sax<Json> {
 public:
  bool null() override { return true; }
  bool boolean(bool /*value*/) override { return true; }
  bool number_integer(number_integer_t /*value*/) override { return true; }
  bool number_unsigned(number_unsigned_t /*value*/) override { return true; }
  bool number_float(number_float_t /*value*/, const string_t& /*text*/) override { return true; }
  bool string(string_t& /*value*/) override { return true; }
  bool binary(binary_t& /*value*/) override { return true; }
  bool start_object(std::size_t /*size*/) override { return enter(); }
  bool start_array(std::size_t /*size*/) override { return enter(); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }

  bool key(string_t& name) override {
    std::vector<std::string>& seen = keys_[depth_ - 1];
    if (std::find(seen.begin(), seen.end(), name) != seen.end())
      refuse("key {} appears twice in one object", quoted(Json(name)));
    if (seen.size() == max_json_keys) refuse("an object has more than {} keys", max_json_keys);
    seen.push_back(name);
    return true;
  }

  bool parse_error(std::size_t /*position*/, const std::string& /*token*/, const Json::exception& error) override {
    const std::string_view message = error.what();
    refuse("not valid JSON: {}", message.substr(message.find("] ") + 2, 300));
  }

 private:
  bool enter() {
    if (depth_ == max_json_depth) refuse("nested more than {} deep", max_json_depth);
    keys_[depth_++].clear();
    return true;
  }
  bool leave() {
    --depth_;
    return true;
  }

  std::array<std::vector<std::string>, max_json_depth> keys_;
  std::size_t depth_ = 0;
};

}  // namespace

Json parse_json(std::string_view text) {
  LimitCheck check;
  Json::sax_parse(text, &check, Json::input_format_t::json, /*strict=*/true, /*ignore_comments=*/true);
  return Json::parse(text, nullptr, /*allow_exceptions=*/true, /*ignore_comments=*/true);
}

Json read_json_file(const std::filesystem::path& path) {
  const std::string text = read_file(path, max_json_bytes);
  try {
    return parse_json(text);
  } catch (const InputError& error) {
    refuse("{}: {}", path.string(), error.what());
  }
}

Json read_workload_list(const std::filesystem::path& path) {
  Json document = read_json_file(path);
  Json list;
  try {
    document = object_to_read(document);
    list = std::move(document["problems"]);
    document.erase("problems");
    refuse_other_fields(document);
    if (!list.is_array()) refuse("key 'problems' is missing, or is not a list");
  } catch (const InputError& error) {
    refuse(R"({}: {}; a workload is {{"problems": [...]}})", path.string(), error.what());
  }
  return list;
}

}  // namespace tilewright
