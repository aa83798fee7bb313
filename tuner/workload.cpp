#include "tuner/workload.hpp"

#include "cache/json_file.hpp"
#include "cache/recording.hpp"
#include "common/json_fields.hpp"
#include "generator/problem.hpp"
#include "tilewright/cloud.hpp"

namespace tilewright {
namespace {

/// Turns the objects of one workload into problems.
class Reader {
 public:
  /// Clouds are looked for from `folder`.
  Reader(std::string workload, std::filesystem::path folder)
      : workload_(std::move(workload)), folder_(std::move(folder)) {}

  /// `place` says where the problem stands, for errors.
  void add(const Json& json, const std::string& place) {
    std::string name;
    try {
      Fields fields(json);
      fields.take("name", name);
      expand(fields, name);
    } catch (const InputError& error) {
      refuse("{}{}: {}", place, name.empty() ? "" : fmt::format(" ({})", quoted(Json(name))), error.what());
    }
  }

  std::vector<NamedProblem> problems;

 private:
  /// Adds one problem for each combination of the values that are listed.
  void expand(Fields fields, const std::string& name) {
    const Json* op = fields.find("op");
    const OperatorInfo* info = op != nullptr && op->is_string() ? find_operator(*op) : nullptr;
    for (const std::string& key : info == nullptr ? std::vector<std::string>() : info->listable_keys) {
      const Json* list = fields.find(key);
      if (list == nullptr || !list->is_array()) continue;
      if (list->empty()) refuse("key '{}': the list is empty", key);
      for (const Json& value : *list) {
        if (value.is_array()) refuse("key '{}': expected a whole number, not a list", key);
        fields.set(key, &value);
        expand(fields, name.empty() ? name : fmt::format("{}/{}={}", name, key, quoted(value)));
      }
      return;
    }
    if (problems.size() == max_workload_problems)
      refuse("the workload has more than {} problems", max_workload_problems);
    std::string file;
    const bool has_cloud =
        info != nullptr && std::holds_alternative<SparseConv>(info->defaults) && fields.take("coords", file);
    const Problem problem = has_cloud ? layer_with_cloud(fields, file) : canonical(stated_problem(fields));
    problems.push_back({workload_, name.empty() ? describe(problem) : name, problem});
  }

  Problem layer_with_cloud(Fields fields, const std::string& file) {
    const Json zero = 0;
    for (const char* key : {"rows", "neighbours"}) {
      if (fields.find(key) != nullptr) refuse("key '{}' cannot stand beside 'coords', which decides it", key);
      fields.set(key, &zero);
    }
    const SparseConv layer = std::get<SparseConv>(stated_problem(fields));
    std::shared_ptr<const Cloud>& cloud = clouds_[file];
    if (!cloud) cloud = std::make_shared<Cloud>(read_cloud(folder_ / file));
    return with_subject("with " + (folder_ / file).string(), [&] { return with_cloud(layer, cloud); });
  }

  std::string workload_;
  std::filesystem::path folder_;
  std::map<std::string, std::shared_ptr<const Cloud>> clouds_;
};

/// A number or a list, if it reads as one; else text.
Json inline_value(const std::string& key, const std::string& text) {
  if (lower_case(key) == "name" || lower_case(key) == "coords" || lower_case(key) == "epilogue") return text;
  try {
    return parse_json(text.contains(',') && !text.starts_with('[') ? "[" + text + "]" : text);
  } catch (const InputError&) {
    return text;
  }
}

bool is_setting(const std::string& word) {
  std::error_code ignored;
  return word.contains('=') && !std::filesystem::exists(word, ignored);
}

}  // namespace

std::vector<NamedProblem> read_workload(const std::filesystem::path& path) {
  const Json list = read_workload_list(path);
  Reader reader(path.stem().string(), path.parent_path());
  for (std::size_t i = 0; i < list.size(); ++i)
    reader.add(list[i], fmt::format("{}: problem {}", path.string(), i + 1));
  return reader.problems;
}

std::vector<NamedProblem> read_workloads(const std::vector<std::string>& words) {
  std::vector<NamedProblem> problems;
  for (auto word = words.begin(); word != words.end();) {
    const auto end = std::find_if_not(word + 1, words.end(), is_setting);
    if (is_setting(*word)) refuse("'{}' must follow an operator, as in: gemm type=f16 m=64 n=64 k=64", *word);
    if (end == word + 1 && find_operator(*word) == nullptr) {
      const std::vector<NamedProblem> more = read_workload(*word++);
      problems.insert(problems.end(), more.begin(), more.end());
      continue;
    }
    Json object{{"op", *word}};
    while (++word != end) {
      const std::string key = word->substr(0, word->find('='));
      if (!object.emplace(key, inline_value(key, word->substr(key.size() + 1))).second) {
        refuse("inline problem: key {} appears twice", quoted(Json(key)));
      }
    }
    Reader reader("inline", {});
    reader.add(object, "inline problem");
    problems.insert(problems.end(), reader.problems.begin(), reader.problems.end());
  }
  return problems;
}

}  // namespace tilewright
