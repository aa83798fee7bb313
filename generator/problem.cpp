#include "generator/problem.hpp"

#include <algorithm>
#include <span>

#include "common/json_fields.hpp"
#include "generator/catalog.hpp"
#include "generator/expression/formula.hpp"

namespace tilewright {

namespace {

/// In the order of Problem's alternatives.
const std::vector<OperatorInfo>& operators() {
  static const std::vector<OperatorInfo> list = [] {
    std::vector<OperatorInfo> infos;
    for_each_alternative<Problem>(
        [&]<class Each>(const Each& /*problem*/) { infos.push_back(OperatorOf<Each>::info()); });
    return infos;
  }();
  return list;
}

/// "f16, bf16 and f32"
std::string in_words(std::span<const Type> types) {
  const auto others = types.first(types.size() - 1) | std::views::transform(name_of<Type>);
  return fmt::format("{} and {}", fmt::join(others, ", "), name_of(types.back()));
}

Problem with_epilogue(Problem problem, const EpilogueProblem& epilogue) {
  std::visit(
      [&](auto& each) {
        each.bias = epilogue.bias;
        each.residual = epilogue.residual;
        each.activation = epilogue.activation;
        if constexpr (requires { each.intermediate; }) each.intermediate = epilogue.intermediate;
        each.epilogue = epilogue.expression;
      },
      problem);
  return problem;
}

}  // namespace

const OperatorInfo& info_of(const Problem& problem) { return operators()[problem.index()]; }

const OperatorInfo* find_operator(const std::string& name) {
  const auto found = std::find_if(operators().begin(), operators().end(),
                                  [&](const OperatorInfo& each) { return each.name == lower_case(name); });
  return found == operators().end() ? nullptr : &*found;
}

Problem canonical(const Problem& problem) {
  const Problem checked =
      with_operator(problem, [](auto op, const auto& each) -> Problem { return op.canonical(each); });
  return with_epilogue(checked, shortest_spelling(epilogue_of(checked)));
}

bool has_expression(const Problem& problem) {
  return std::visit([](const auto& each) { return !each.epilogue.empty(); }, problem);
}

Problem without_epilogue(const Problem& problem) { return with_epilogue(problem, {}); }

Problem least_aligned(Problem problem) {
  std::visit([](auto& each) { each.align = 1; }, problem);
  return canonical(problem);
}

void check_range(const char* name, std::initializer_list<i64> values, i64 least, i64 most) {
  for (const i64 value : values) {
    if (value < least || value > most) refuse("{}={} is outside its range, {} to {}", name, value, least, most);
  }
}

void check_types(const OperatorInfo& info, Type input, Type out, Math math) {
  if (!std::ranges::contains(info.input_types, input))
    refuse("type={} is not an input of {}, which takes {}", name_of(input), info.name, in_words(info.input_types));
  if (!std::ranges::contains(info.output_types, out))
    refuse("out={} is not an output of {}, which gives {}", name_of(out), info.name, in_words(info.output_types));
  if (math == Math::native) return;
  const std::string_view name = name_of(math);
  const Type needed = math == Math::f16 ? Type::f16 : Type::f32;
  if (input != needed) refuse("math={} needs type={}, not {}", name, name_of(needed), name_of(input));
  if (math == Math::f16 && !std::holds_alternative<Gemm>(info.defaults))
    refuse("math=f16 is for gemm only, not for {}", info.name);
}

Json problem_to_json(const Problem& problem) {
  const OperatorInfo& info = info_of(problem);
  Json json{{"op", info.name}};
  Json defaults;
  with_operator(problem, [&](auto op, const auto& each) { put_fields(json, op.key(each)); });
  std::visit([&](const auto& each) { put_fields(defaults, each); }, info.defaults);
  for (const std::string& key : info.required_keys) defaults.erase(key);
  for (const auto& [key, value] : defaults.items()) {
    if (json[key] == value) json.erase(key);
  }
  return json;
}

Problem stated_problem(Fields fields) {
  std::string op;
  fields.take_required("op", op);
  const OperatorInfo* info = find_operator(op);
  if (info == nullptr) {
    refuse("key 'op': {} is not an operator; expected one of {}", quoted(Json(op)),
           fmt::join(operators() | std::views::transform(&OperatorInfo::name), ", "));
  }
  const auto missing =
      std::ranges::find_if(info->required_keys, [&](const std::string& key) { return fields.find(key) == nullptr; });
  Problem problem = info->defaults;
  std::visit([&](auto& each) { fields.take_members(each); }, problem);
  fields.refuse_others();
  if (missing != info->required_keys.end()) refuse("key '{}' is missing", *missing);
  return problem;
}

Problem problem_from_json(const Json& json) { return canonical(stated_problem(Fields(json))); }

std::string describe(const Problem& problem) {
  std::string text;
  const Json json = problem_to_json(problem);
  for (const auto& [key, value] : json.items()) {
    const std::string word = value.is_string()  ? value.get<std::string>()
                             : value.is_array() ? fmt::format("{}", fmt::join(value.get<std::vector<i64>>(), ","))
                                                : value.dump();
    text += key == "op" ? word : fmt::format(" {0}={2}{1}{2}", key, word, key == "epilogue" ? "'" : "");
  }
  return text;
}

std::optional<double> size_distance(const Problem& a, const Problem& b) {
  if (a.index() != b.index()) return std::nullopt;
  if (has_expression(b)) return size_distance(without_epilogue(a), without_epilogue(b));
  if (has_expression(a)) return std::nullopt;
  return with_operator(a,
                       [&]<class Each>(auto op, const Each& first) { return op.distance(first, std::get<Each>(b)); });
}

std::optional<double> distance_in_doublings(std::initializer_list<std::pair<i64, i64>> sizes) {
  double distance = 0;
  for (const auto& [a, b] : sizes) {
    if (a > 2 * b || b > 2 * a) return std::nullopt;
    if (a != b) distance += std::abs(std::log2(double(a) / double(b)));
  }
  return distance;
}

EpilogueProblem epilogue_of(const Problem& problem) {
  return with_operator(problem, [](auto op, const auto& each) { return op.epilogue(each); });
}

OperandList operands_of(const Problem& problem) {
  OperandList operands = with_operator(problem, [](auto op, const auto& each) { return op.operands(each); });
  operands.push_back(opaque_operand("workspace", Operand::workspace, 0));
  add_epilogue_operands(operands, epilogue_of(problem),
                        with_operator(problem, [](auto op, const auto& each) { return op.output_rows(each); }));
  if (launches_nothing(problem)) {
    for (RecipeOperand& operand : operands) operand.bytes = 0;
  }
  return operands;
}

bool launches_nothing(const Problem& problem) {
  return with_operator(problem, [](auto op, const auto& each) { return op.launches_nothing(each); });
}

WorkSize work_of(const Problem& problem) {
  return with_operator(problem, [](auto op, const auto& each) { return op.work(each); });
}

}  // namespace tilewright
