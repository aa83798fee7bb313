#include "generator/problem.hpp"

#include "generator/gemm/problem.hpp"
#include "generator/json_fields.hpp"

namespace tilewright {

template <class Visit>
void for_each_field(Gemm& gemm, Visit visit) {
  visit("type", gemm.type);
  visit("m", gemm.m);
  visit("n", gemm.n);
  visit("k", gemm.k);
  visit("batch", gemm.batch);
  visit("trans_a", gemm.trans_a);
  visit("trans_b", gemm.trans_b);
  visit("lda", gemm.lda);
  visit("ldb", gemm.ldb);
  visit("ldc", gemm.ldc);
  visit("stride_a", gemm.stride_a);
  visit("stride_b", gemm.stride_b);
  visit("stride_c", gemm.stride_c);
  visit("out", gemm.out);
  visit("math", gemm.math);
  visit("bias", gemm.bias);
  visit("residual", gemm.residual);
  visit("activation", gemm.activation);
  visit("intermediate", gemm.intermediate);
  visit("align", gemm.align);
}

namespace {

constexpr auto required_gemm_keys = name_list("type", "m", "n", "k");

}  // namespace

Problem canonical(const Problem& problem) {
  return std::visit([](const auto& each) -> Problem { return canonical_form(each); }, problem);
}

Json problem_to_json(const Problem& problem) {
  static const Json defaults = [] {
    Json json;
    put_fields(json, Gemm{});
    for (const std::string_view key : required_gemm_keys) json[std::string(key)] = nullptr;
    return json;
  }();
  Json json{{"op", "gemm"}};
  Gemm gemm = std::get<Gemm>(problem);
  for_each_field(gemm, [&](const char* key, const auto& member) {
    if (Json value = value_to_json(member); value != defaults[key]) json[key] = std::move(value);
  });
  return json;
}

Problem problem_from_json(const Json& json) {
  Json object = object_to_read(json);
  std::string op;
  take_required_field(object, "op", op);
  if (lower_case(op) != "gemm") refuse("key 'op': {} is not an operator; expected gemm", quoted(Json(op)));
  const auto* missing = std::find_if(required_gemm_keys.begin(), required_gemm_keys.end(),
                                     [&](std::string_view key) { return !object.contains(std::string(key)); });
  Gemm gemm;
  take_fields(object, gemm);
  refuse_other_fields(object);
  if (missing != required_gemm_keys.end()) refuse("key '{}' is missing", *missing);
  return canonical(gemm);
}

std::string describe(const Problem& problem) {
  std::string text;
  const Json json = problem_to_json(problem);
  for (const auto& [key, value] : json.items()) {
    const std::string word = value.is_string() ? value.get<std::string>() : value.dump();
    text += key == "op" ? word : fmt::format(" {}={}", key, word);
  }
  return text;
}

std::optional<double> size_distance(const Problem& a, const Problem& b) {
  if (a.index() != b.index()) return std::nullopt;
  return std::visit([&]<class Operator>(const Operator& first) { return distance_between(first, std::get<Operator>(b)); },
                    a);
}

EpilogueProblem epilogue_of(const Problem& problem) {
  return std::visit([](const auto& each) { return epilogue_problem(each); }, problem);
}

double operations(const Problem& problem) {
  return std::visit([](const auto& each) { return operation_count(each); }, problem);
}

}  // namespace tilewright
