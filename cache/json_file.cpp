#include "cache/json_file.hpp"

#include <algorithm>
#include <vector>

#include "cache/files.hpp"
#include "common/json_fields.hpp"

namespace tilewright {
namespace {

/// Makes the document from the parser's events, within the limits. The library's own builder has none, and copies an
/// ordered object's values whenever it grows, which is slow and, for a deep one, overflows the stack.
class Builder final : public nlohmann::json_sax<Json> {
 public:
  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(number_integer_t value) override { return add(value); }
  bool number_unsigned(number_unsigned_t value) override { return add(value); }
  bool number_float(number_float_t value, const string_t& /*text*/) override { return add(value); }
  bool string(string_t& value) override { return add(value); }
  bool binary(binary_t& value) override { return add(value); }
  bool start_object(std::size_t /*size*/) override { return enter(); }
  bool start_array(std::size_t /*size*/) override { return enter(); }
  bool end_array() override { return add(std::move(levels_[depth_--].values)); }

  bool end_object() override {
    auto& [keys, values] = levels_[depth_--];
    Json::object_t object;
    object.reserve(keys.size());
    for (std::size_t i = 0; i < keys.size(); ++i) object.emplace_back(std::move(keys[i]), std::move(values[i]));
    return add(std::move(object));
  }

  bool key(string_t& name) override {
    std::vector<std::string>& seen = levels_[depth_].keys;
    if (std::ranges::contains(seen, name)) refuse("key {} appears twice in one object", quoted(Json(name)));
    if (seen.size() == max_json_keys) refuse("an object has more than {} keys", max_json_keys);
    seen.push_back(name);
    return true;
  }

  bool parse_error(std::size_t /*position*/, const std::string& /*token*/, const Json::exception& error) override {
    const std::string_view message = error.what();
    refuse("not valid JSON: {}", message.substr(message.find("] ") + 2, 300));
  }

  Json document() && { return std::move(levels_.front().values.front()); }

 private:
  /// An array or an object that is still open.
  struct Level {
    std::vector<std::string> keys;
    Json::array_t values;
  };

  bool enter() {
    if (depth_ == max_json_depth) refuse("nested more than {} deep", max_json_depth);
    Level& level = levels_[++depth_];
    level.keys.clear();
    level.values.clear();
    return true;
  }

  bool add(Json value) {
    levels_[depth_].values.push_back(std::move(value));
    return true;
  }

  std::array<Level, max_json_depth + 1> levels_;
  std::size_t depth_ = 0;
};

}  // namespace

Json parse_json(std::string_view text) {
  Builder builder;
  Json::sax_parse(text, &builder, Json::input_format_t::json, /*strict=*/true, /*ignore_comments=*/true);
  return std::move(builder).document();
}

Json read_json_file(const std::filesystem::path& path) {
  const std::string text = read_file(path, max_json_bytes);
  return with_subject(path.string(), [&] { return parse_json(text); });
}

Json read_workload_list(const std::filesystem::path& path) {
  Json document = read_json_file(path);
  try {
    Fields fields(document);
    const Json* list = fields.find("problems");
    fields.set("problems", nullptr);
    fields.refuse_others();
    if (list == nullptr || !list->is_array()) refuse("key 'problems' is missing, or is not a list");
    return std::move(document.front());  // The list is its only member.
  } catch (const InputError& error) {
    refuse(R"({}: {}; a workload is {{"problems": [...]}})", path.string(), error.what());
  }
}

}  // namespace tilewright
