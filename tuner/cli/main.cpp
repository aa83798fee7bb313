// The `tilewright` program. Exits with 0 on success, 1 when work failed, and 2 for bad usage or input.
#include <CLI/CLI.hpp>

#include "common/names.hpp"
#include "tuner/cli/commands.hpp"

namespace tilewright::cli {
namespace {

constexpr int work_failed = 1;
constexpr int bad_input = 2;

constexpr const char* examples = R"(A WORKLOAD is a JSON file, {"problems": [...]}, or one problem written out:
  gemm type=f16|bf16|f32|s8|e4m3 m=M n=N k=K [batch=B] [trans_a=true] [trans_b=true] [out=TYPE]
       [math=tf32|ffma|f16] [bias=true] [residual=true] [activation=relu|relu6|gelu|silu]
       [lda= ldb= ldc= stride_a= stride_b= stride_c=] [align=BYTES] [intermediate=true]
       [epilogue='EXPRESSION'], such as 'hardswish(acc * row(scale, f32) + col(shift))'
  conv2d type=f16|bf16|f32|s8|u8|u4 n=N h=H w=W c=C k=K filter=R[,S] [stride=] [dilation=]
       [pad=P|H,W|TOP,LEFT,BOTTOM,RIGHT] [groups=G] [layout=nchw64], and from out= on as for gemm
  sparse_conv type=f16|bf16|f32 c=C k=K filter=F|X,Y|X,Y,Z [stride=] [pad=] [transposed=true]
       coords=FILE.npy or rows=N neighbours=MEAN, and from out= on as for gemm

Examples:
  tilewright tune gemm type=f16 m=4096 n=4096 k=4096
  tilewright tune model.json --cache h100.json
  tilewright bench model.json --cache h100.json
  tilewright emit gemm type=s8 m=197 n=64 k=197 --target a100 --as list)";

class Program {
 public:
  Program() {
    app_.set_version_flag("--version", TILEWRIGHT_VERSION);
    app_.require_subcommand(0, 1);
    app_.footer(examples);

    CLI::App* tune =
        with_workloads(command("tune", "Find the fastest kernel for each problem, and keep it in a cache", run_tune));
    add_target(tune, "Choose for this GPU by the cost model, without measuring");
    tune->add_option_function<std::string>(
            "--effort", [this](const std::string& name) { options_.effort = named<Effort>(name); },
            "How many candidates to try (default: normal)")
        ->check(CLI::IsMember(std::vector<std::string>(names<Effort>.begin(), names<Effort>.end()), CLI::ignore_case)
                    .description(""))
        ->type_name("quick|normal|exhaustive");
    tune->add_flag("--force", options_.force, "Tune again what is tuned already");
    tune->add_flag("--trials", options_.trials, "Also give the rough time of every candidate")->needs("--json");
    tune->add_option("--shard", options_.shard,
                     "Tune only share I of N, for `merge` to bring together. I counts from 0 or 1")
        ->delimiter('/')
        ->expected(2)
        ->allow_extra_args(false)
        ->type_name("I/N");
    add_timing(tune);

    add_calibrate();

    CLI::App* bench = with_workloads(command("bench", "Time what the runtime would launch", run_bench));
    add_selection(bench);
    add_timing(bench);
    bench->add_flag("--brief", options_.brief, "Time roughly, as the tuner does to drop losers");

    CLI::App* verify =
        with_workloads(command("verify", "Check what the runtime would launch against the reference", run_verify));
    CLI::Option* config = add_selection(verify);
    verify->add_flag_callback(
              "--all", [&] { options_.config = "*"; }, "Check every config that is legal on this GPU")
        ->excludes(config);

    CLI::App* emit = with_workloads(command("emit", "Print a kernel's source or PTX, or list the configs", run_emit));
    add_target(emit, "Generate for this GPU instead of the one in hand");
    add_selection(emit);
    emit->add_option("--as", options_.form, "What to print (default: cuda)")
        ->transform(CLI::IsMember({"cuda", "ptx", "list"}, CLI::ignore_case));

    CLI::App* show = command("show", "List the entries of a cache file", run_show);
    show->add_option("CACHE", options_.cache, "The cache file (default: the one that tune writes)");
    show->add_option("--html", options_.output, "Write a page with each time against its floor, and a roofline plot")
        ->type_name("FILE.html")
        ->check([](const std::string& name) {
          // So that `show --html h100.json` cannot replace a cache.
          return lower_case(std::filesystem::path(name).extension()).starts_with(".htm") ? ""
                                                                                         : "the name must end in .html";
        })
        ->excludes("--json");
    show->add_option("--model", options_.workloads, "Begin the page with the layers of this workload, and their total")
        ->type_name("FILE")
        ->allow_extra_args(false)
        ->needs("--html");
    CLI::App* merge =
        command("merge", "Bring cache files together, keeping the best entry for each problem", run_merge);
    merge->add_option("CACHE", options_.caches, "The cache files")->required();
    merge->add_option("-o,--output", options_.output, "The result. If it exists, its entries take part too")
        ->required()
        ->type_name("FILE");

    CLI::App* pack =
        command("pack", "Put a cache and its compiled kernels in a folder that runs without NVRTC", run_pack);
    pack->add_option("CACHE", options_.cache, "The cache file, or a pack to write anew")->required();
    pack->add_option("-o,--output", options_.output, "The folder. If it is a pack already, its entries take part too")
        ->required()
        ->type_name("DIR");

    command("devices", "List this machine's GPUs", run_devices);
    command("worker", "What the other commands start to run kernels", run_worker)->group("");
  }

  int run(int count, char** arguments) {
    try {
      app_.parse(count, arguments);
    } catch (const CLI::ParseError& error) {
      return app_.exit(error) == 0 ? 0 : bad_input;
    }
    if (chosen_ == nullptr) {
      fmt::print(stderr, "{}", app_.help());
      return bad_input;
    }
    const bool done = chosen_(options_);
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) fail("cannot write the results");
    return done ? 0 : work_failed;
  }

 private:
  using Command = bool (*)(const Options&);

  CLI::App* command(const char* name, const char* description, Command function) {
    CLI::App* app = app_.add_subcommand(name, description)->callback([this, function] { chosen_ = function; });
    app->footer("");
    app->add_flag("--json", options_.json, "Print one JSON object per line instead of a table");
    return app;
  }

  void add_calibrate() {
    CLI::App* app =
        command("calibrate", "Fit the cost model to this GPU, for the problems that are not tuned", run_calibrate);
    add_cache_and_device(app);
    app->add_option(
           "--trials", options_.trials_file,
           "Keep the times in this file, and go on from those it has (default: one in the cubin store's folder)")
        ->type_name("FILE");
    app->add_flag("--force", options_.force, "Time every probe again");
    app->add_option("--config", options_.config, "Time only the configs that match a pattern such as 'warp-*'")
        ->type_name("PATTERN");
    app->add_option("--layers", options_.layers, "Time only the first N layers of probes, for a quick look")
        ->check(CLI::Range(1, 1000000).description(""))
        ->type_name("N");
    app->add_flag("--refit", options_.refit, "Fit to the times in --trials, with no GPU")
        ->needs("--trials")
        ->excludes("--device", "--force", "--config", "--layers");
  }

  void add_cache_and_device(CLI::App* app) {
    app->add_option("--cache", options_.cache, "The cache file or pack (default: cache.json beside the cubin store)")
        ->type_name("FILE");
    app->add_option("--device", options_.device, "Which GPU, as `tilewright devices` numbers them")->type_name("N");
  }

  CLI::App* with_workloads(CLI::App* app) {
    app->footer(examples);
    app->add_option("WORKLOAD", options_.workloads, "Workload files, or a problem written out")->required();
    add_cache_and_device(app);
    app->add_option("--workspace-limit", options_.workspace_limit_bytes,
                    "Allow no config that needs more scratch memory")
        ->check(CLI::NonNegativeNumber.description(""))
        ->type_name("BYTES");
    return app;
  }

  void add_target(CLI::App* app, const std::string& purpose) {
    app->add_option("--target", options_.target, fmt::format("{}: {} or sm_NN", purpose, preset_names()))
        ->type_name("GPU")
        ->excludes("--device");
  }

  CLI::Option* add_selection(CLI::App* app) {
    app->add_option("--top", options_.top, "Take the first N configs, as the cost model ranks them")
        ->check(CLI::Range(1, 1000000).description(""))
        ->type_name("N");
    return app
        ->add_option("--config", options_.config, "Take this config, or all that match a pattern such as 'warp-*'")
        ->type_name("NAME");
  }

  void add_timing(CLI::App* app) {
    app->add_option("--warmup", options_.warmup, "Untimed replays before each measurement (default: 1)")
        ->check(CLI::Range(0, 1000).description(""))
        ->type_name("N");
    app->add_flag("--no-dependent-launch", options_.no_dependent_launch,
                  "Do not let a kernel start up while the last one ends");
  }

  CLI::App app_{"Tilewright generates GPU kernels, finds the fastest by measuring, and remembers the answer.",
                "tilewright"};
  Options options_;
  Command chosen_ = nullptr;
};

}  // namespace
}  // namespace tilewright::cli

// NOLINTNEXTLINE(bugprone-exception-escape): only a failure to write to stderr can.
int main(int count, char** arguments) {
  using namespace tilewright;
  try {
    return cli::Program().run(count, arguments);
  } catch (const InputError& error) {
    cli::complain("error", error.what());
    return cli::bad_input;
  } catch (const std::exception& error) {
    cli::complain("error", error.what());
    return cli::work_failed;
  }
}
