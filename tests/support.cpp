#include "tests/support.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <fstream>
#include <iterator>
#include <sstream>

#include "cache/files.hpp"
#include "generator/problem.hpp"
#include "tuner/workload.hpp"

namespace tilewright::test {

namespace fs = std::filesystem;

const fs::path build_folder = fs::read_symlink("/proc/self/exe").parent_path();
const fs::path source_folder = exists(fs::path(TILEWRIGHT_SOURCE_DIR)) ? fs::path(TILEWRIGHT_SOURCE_DIR) : fs::current_path();

TemporaryFolder::TemporaryFolder() {
  std::string pattern = fs::temp_directory_path() / "tilewright-test-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) fail("cannot make {}", pattern);
  path_ = pattern;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

std::string TemporaryFolder::write(const std::string& name, const std::string& content) const {
  std::ofstream(path_ / name, std::ios::binary) << content;
  return path_ / name;
}

std::string TemporaryFolder::read(const std::string& name) const { return read_file(path_ / name, SIZE_MAX); }

Outcome run_program(const std::vector<std::string>& command, const std::vector<std::string>& environment) {
  std::vector<std::string> words{"env"};
  words.insert(words.end(), environment.begin(), environment.end());
  words.insert(words.end(), command.begin(), command.end());
  std::vector<char*> arguments(words.size() + 1);
  std::transform(words.begin(), words.end(), arguments.begin(), [](std::string& word) { return word.data(); });

  const TemporaryFolder folder;
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, (folder / "out").c_str(), O_WRONLY | O_CREAT, 0600);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, (folder / "err").c_str(), O_WRONLY | O_CREAT, 0600);
  pid_t child = 0;
  const int error = posix_spawnp(&child, "env", &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  int status = 0;
  if (error != 0 || waitpid(child, &status, 0) != child) fail("cannot run {}", command.front());
  return {WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status), folder.read("out"), folder.read("err")};
}

Problem problem(const std::string& words) {
  std::istringstream stream(words);
  return read_workloads({std::istream_iterator<std::string>(stream), {}}).at(0).problem;
}

Target target(const std::string& name) { return {device_named(name)}; }

Config config(const std::string& pattern, const Problem& problem, const Target& target) {
  return matching(pattern, problem, target).front().config;
}

std::string refusal(const std::function<void()>& action) {
  try {
    action();
  } catch (const InputError& error) {
    return error.what();
  }
  return "no InputError";
}

Problem random_problem(std::mt19937& random, int largest) {
  const auto below = [&](int limit) { return int(random() % limit); };
  const auto one_of = [&]<class T>(std::initializer_list<T> values) { return values.begin()[below(int(values.size()))]; };
  const int grain = one_of({1, 1, 2, 4, 16, 16});
  const auto extent = [&] { return round_up(1 + below(below(4) == 0 ? 20 : largest), grain); };
  Gemm gemm{.type = one_of({Type::f16, Type::bf16, Type::f32, Type::s8, Type::s8}),
            .m = extent(), .n = extent(), .k = extent() * one_of({1, 1, 4}), .batch = one_of({1, 1, 2, 3}),
            .trans_a = below(2) == 0, .trans_b = below(2) == 0};
  const auto strides = [&](i64 rows, i64 cols, auto& leading, auto& stride, bool may_repeat) {
    const i64 ld = below(2) == 0 ? cols : round_up(cols, one_of({1, 16})) + below(3) * grain;
    leading = ld;
    if (below(4) == 0) stride = may_repeat && below(2) == 0 ? 0 : rows * ld + below(20) * grain;
  };
  strides(gemm.trans_a ? gemm.k : gemm.m, gemm.trans_a ? gemm.m : gemm.k, gemm.lda, gemm.stride_a, true);
  strides(gemm.trans_b ? gemm.n : gemm.k, gemm.trans_b ? gemm.k : gemm.n, gemm.ldb, gemm.stride_b, true);
  strides(gemm.m, gemm.n, gemm.ldc, gemm.stride_c, false);
  gemm.out = gemm.type == Type::s8 ? one_of({Type::s32, Type::s32, Type::s8, Type::s8, Type::f16, Type::bf16, Type::f32})
                                   : one_of({gemm.type, gemm.type, gemm.type, Type::f32, Type::f16});
  if (gemm.type == Type::f32 && below(2) == 0) gemm.math = Math::tf32;
  gemm.bias = below(2) == 0;
  gemm.residual = below(3) == 0;
  gemm.activation = Activation(below(2) * below(gemm.out == Type::s32 ? 2 : gemm.out == Type::s8 ? 3 : 5));
  gemm.intermediate = gemm.out == Type::s8 && below(2) == 0;
  gemm.align = below(4) == 0 ? one_of({1, 2, 4, 8}) : 16;
  return canonical(gemm);
}

Config random_config(std::mt19937& random, const Problem& problem, const Target& target) {
  std::vector<Candidate> candidates = rank(problem, target);
  const auto second_family = std::stable_partition(candidates.begin(), candidates.end(), [](const Candidate& each) {
    return std::holds_alternative<WarpConfig>(each.config.kernel);
  });
  if (second_family != candidates.end() && random() % 3 != 0) {
    candidates.erase(candidates.begin(), second_family);
  } else {
    candidates.erase(second_family, candidates.end());
  }
  // The choice must not depend on the cost model's order.
  std::vector<std::pair<std::string, Config>> named;
  named.reserve(candidates.size());
  for (const Candidate& each : candidates) named.emplace_back(name_of(each.config), each.config);
  const auto chosen = named.begin() + std::ptrdiff_t(random() % named.size());
  std::nth_element(named.begin(), chosen, named.end(), [](const auto& a, const auto& b) { return a.first < b.first; });
  chosen->second.specialize = random() % 5 == 0;
  return chosen->second;
}

}  // namespace tilewright::test
