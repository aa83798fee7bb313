#include "tuner/workload.hpp"

#include "cache/json_file.hpp"
#include "generator/json_fields.hpp"
#include "generator/problem.hpp"

namespace tilewright {
namespace {

/// Adds one problem for each combination of the values that are listed.
void expand(const Json& object, const std::string& workload, const std::string& name,
            std::vector<NamedProblem>& problems) {
  const OperatorInfo* info = object.contains("op") && object["op"].is_string() ? find_operator(object["op"]) : nullptr;
  for (const std::string& key : info == nullptr ? std::vector<std::string>() : info->listable_keys) {
    const auto list = object.find(key);
    if (list == object.end() || !list->is_array()) continue;
    if (list->empty()) refuse("key '{}': the list is empty", key);
    Json one = object;
    for (const Json& value : *list) {
      if (value.is_array()) refuse("key '{}': expected a whole number, not a list", key);
      one[key] = value;
      expand(one, workload, name.empty() ? name : fmt::format("{}/{}={}", name, key, quoted(value)), problems);
    }
    return;
  }
  if (problems.size() == max_workload_problems) refuse("the workload has more than {} problems", max_workload_problems);
  const Problem problem = problem_from_json(object);
  problems.push_back({workload, name.empty() ? describe(problem) : name, problem});
}

/// `place` says where the problem stands, for errors.
void add_problem(const Json& json, const std::string& workload, const std::string& place,
                 std::vector<NamedProblem>& problems) {
  std::string name;
  try {
    Json object = object_to_read(json);
    take_field(object, "name", name);
    expand(object, workload, name, problems);
  } catch (const InputError& error) {
    refuse("{}{}: {}", place, name.empty() ? "" : fmt::format(" ({})", quoted(Json(name))), error.what());
  }
}

/// A number or a list, if it reads as one; else text.
Json inline_value(const std::string& key, const std::string& text) {
  if (lower_case(key) == "name") return text;
  try {
    return parse_json(text.find(',') != std::string::npos && !text.starts_with('[') ? "[" + text + "]" : text);
  } catch (const InputError&) {
    return text;
  }
}

bool is_setting(const std::string& word) {
  std::error_code ignored;
  return word.find('=') != std::string::npos && !std::filesystem::exists(word, ignored);
}

}  // namespace

std::vector<NamedProblem> read_workload(const std::filesystem::path& path) {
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
  std::vector<NamedProblem> problems;
  for (std::size_t i = 0; i < list.size(); ++i) {
    add_problem(list[i], path.stem().string(), fmt::format("{}: problem {}", path.string(), i + 1), problems);
  }
  return problems;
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
    add_problem(object, "inline", "inline problem", problems);
  }
  return problems;
}

}  // namespace tilewright
