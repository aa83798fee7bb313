// tilewright._core: errors, problems, Context and tuning. Its types are in _core.pyi.
#include <nanobind/stl/tuple.h>

#include <algorithm>

#include "bindings.hpp"

namespace tilewright::python {
namespace {

WarningHandler warning_handler(const nb::callable& handler) {
  return [function = shared(handler)](const std::string& message) {
    const nb::gil_scoped_acquire gil;
    try {
      (*function)(nb::bytes(message.data(), message.size()).attr("decode")("utf-8", "replace"));
    } catch (nb::python_error& error) {
      // It may be on a thread of the library's own, where nothing can catch it.
      error.discard_as_unraisable(*function);
    }
  };
}

TuneResult tune_problem(const Context& context, nb::handle problem, const std::string& effort, int warmup,
                        nb::handle on_progress) {
  const TuneOptions options{parse_name<Effort>(effort), warmup, [&](std::size_t done, std::size_t total) {
                              const nb::gil_scoped_acquire gil;
                              if (PyErr_CheckSignals() != 0) throw nb::python_error();
                              if (!on_progress.is_none()) on_progress(done, total);
                            }};
  const Problem stated = to_problem(problem);
  return without_gil([&] { return tune(context, stated, options); });
}

template <auto Method>
auto on_problem(const Context& context, nb::handle problem) {
  const Problem stated = to_problem(problem);
  return without_gil([&] { return (context.*Method)(stated); });
}

std::vector<Plan> plan_all(const Context& context, const std::vector<nb::object>& problems,
                           const std::vector<std::optional<std::string>>& layout_names) {
  std::vector<Problem> stated(problems.size());
  std::ranges::transform(problems, stated.begin(), to_problem);
  std::vector<std::optional<WeightLayout>> layouts(layout_names.size());
  std::ranges::transform(layout_names, layouts.begin(), parse_optional<WeightLayout>);
  return without_gil([&] { return context.plan_all(stated, layouts); });
}

using Strided = std::tuple<std::string, std::vector<std::int64_t>, std::vector<std::int64_t>>;

nb::object gemm_of_strided(const Strided& a, const Strided& b) {
  const auto layout = [](const Strided& each) {
    return TensorLayout{parse_name<Type>(get<0>(each)), get<1>(each), get<2>(each)};
  };
  const std::optional<Gemm> gemm = gemm_of(layout(a), layout(b));
  return gemm ? from_problem(*gemm) : nb::none();
}

void define_module(nb::module_& module) {
  // PyTorch never lets go of an op, or of the plans that it keeps.
  nb::set_leak_warnings(false);
  const nb::exception<Error> error(module, "Error", PyExc_RuntimeError);
  const nb::exception<InputError> input_error(module, "InputError",
                                              nb::make_tuple(error, nb::handle(PyExc_ValueError)));
  module.attr("__version__") = TILEWRIGHT_VERSION;
  define_expression(module);
  define_fusion(module);
  define_onnx(module);
  define_plan(module);
  define_sequence(module);

  nb::class_<Estimate>(module, "Estimate", "What a plan for a problem would be.")
      .def_ro("config", &Estimate::config)
      .def_prop_ro("source", [](const Estimate& self) { return to_name(self.source); })
      .def_ro("time_us", &Estimate::time_us)
      .def_ro("output_us", &Estimate::output_us)
      .def_ro("weights_us", &Estimate::weights_us)
      .def_ro("packed_weights_bytes", &Estimate::packed_weights_bytes);

  nb::class_<Context> context(module, "Context");
  context
      .def(
          "__init__",
          [](Context* self, const std::optional<std::filesystem::path>& cache, std::optional<int> device,
             std::optional<std::size_t> workspace_limit_bytes, bool dependent_launch, const nb::callable& on_warning) {
            const ContextOptions options{cache.value_or(""), device, workspace_limit_bytes, dependent_launch,
                                         warning_handler(on_warning)};
            without_gil([&] { new (self) Context(options); });
          },
          "cache"_a.none(), "device"_a.none(), "workspace_limit_bytes"_a.none(), "dependent_launch"_a, "on_warning"_a)
      .def("plan", &on_problem<&Context::plan>, "problem"_a,
           "Takes the cache's entry, else the nearest, else the cost model's choice. Never measures.")
      .def("plan_all", plan_all, "problems"_a, "layouts"_a = nb::tuple(),
           "Compiles on all cores. `layouts` may say for each problem how its weights will be given to pack().")
      .def("estimate", &on_problem<&Context::estimate>, "problem"_a,
           "Makes the choice that plan() would, but compiles and records nothing.")
      .def_prop_ro("architecture", &Context::architecture)
      .def_prop_ro("device", &Context::device);
  define_sparse_map(module, context);

  nb::class_<Trial>(module, "Trial").def_ro("config", &Trial::config).def_ro("time_us", &Trial::time_us);
  nb::class_<TuneResult>(module, "TuneResult")
      .def_ro("plan", &TuneResult::plan)
      .def_ro("time_us", &TuneResult::time_us)
      .def_ro("trials", &TuneResult::trials)
      .def_ro("failures", &TuneResult::failures);
  module.def("tune", tune_problem, "context"_a, "problem"_a, nb::kw_only(), "effort"_a = "normal", "warmup"_a = 1,
             optional("on_progress"), "Measures, and records the fastest in the context and its cache file.");

  module.def("gemm_of", gemm_of_strided, "a"_a, "b"_a,
             "The Gemm that multiplies two (type, shape, strides) in place into a dense result, or None.");
  module.def(
      "to_json", [](nb::handle problem) { return to_json(to_problem(problem)); }, "problem"_a,
      "The problem's one spelling in a workload. Raises InputError if it makes no sense.");
  module.def(
      "output_size",
      [](nb::handle problem) {
        const Problem stated = to_problem(problem);
        if (!std::holds_alternative<Conv2d>(stated)) throw nb::type_error("output_size() takes a Conv2d");
        const Pair size = output_size(std::get<Conv2d>(stated));
        return std::pair(size.h, size.w);
      },
      "conv"_a, "The height and width of a convolution's output.");
}

nb::module_ problems() { return nb::module_::import_("tilewright.problems"); }

}  // namespace

Problem to_problem(nb::handle problem) {
  Problem stated = parse_problem(nb::cast<std::string>(problems().attr("_encode")(problem)));
  const nb::object coords = nb::getattr(problem, "coords", nb::none());
  if (coords.is_none()) return stated;
  const auto path = nb::cast<std::filesystem::path>(nb::module_::import_("os").attr("fspath")(coords));
  return without_gil(
      [&] { return with_cloud(std::get<SparseConv>(stated), std::make_shared<Cloud>(read_cloud(path))); });
}

nb::object from_problem(const Problem& problem) { return problems().attr("_decode")(to_json(problem)); }

std::shared_ptr<nb::object> shared(nb::object object) {
  return {new nb::object(std::move(object)), [](nb::object* held) {
            const nb::gil_scoped_acquire gil;
            delete held;
          }};
}

}  // namespace tilewright::python

NB_MODULE(_core, module) { tilewright::python::define_module(module); }
