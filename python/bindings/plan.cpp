// Plan, and what it makes.
#include "bindings.hpp"

namespace tilewright::python {
namespace {

struct HeldWeights {
  PackedWeights weights;
  int device;
  Array memory;
};

/// Turns one call's operands into pointers. A tensor is checked against the plan; an address is taken on trust.
class Call : public Place {
 public:
  Call(const Plan& plan, nb::handle stream) : Place(plan.device(), stream), plan_(plan) {}

  /// `which` is its role, or its name in the epilogue.
  void* operand(const char* name, auto which, nb::handle value, std::int64_t rows = 0) {
    return pointer(value, [&] {
      Array tensor = array(name, value);
      plan_.check(which, layout_of(name, tensor), rows);
      return tensor;
    });
  }

  /// `given` is None, a dict by name, or a list or tuple by position.
  EpilogueOperands epilogue(nb::handle given, std::int64_t rows = 0) {
    EpilogueOperands operands;
    const auto named = [&](const char* name, nb::handle value) { return operand(name, name, value, rows); };
    if (nb::isinstance<nb::dict>(given)) {
      for (const auto [key, value] : nb::borrow<nb::dict>(given)) {
        if (!nb::isinstance<nb::str>(key) || nb::len(key) == 0) throw nb::type_error("an operand's key is its name");
        // The call keeps the text: another thread could change the dict while this one runs without the GIL.
        const char* name = names_.emplace_back(nb::borrow<nb::str>(key)).c_str();
        operands.add({name, named(name, value)});
      }
    } else if (nb::isinstance<nb::list>(given) || nb::isinstance<nb::tuple>(given)) {
      const std::vector<std::string>& names = plan_.epilogue_names();
      if (nb::len(given) != names.size()) {
        throw InputError(std::to_string(nb::len(given)) + " operands were given for an epilogue that has " +
                         std::to_string(names.size()));
      }
      for (std::size_t position = 0; position < names.size(); ++position)
        operands.add(named(names[position].c_str(), given[position]));
    } else if (!given.is_none()) {
      throw nb::type_error("epilogue takes its operands in a dict, a list or a tuple");
    }
    return operands;
  }

  void* weights(nb::handle value, WeightLayout layout, std::optional<Type> stored) {
    return pointer(value, [&] {
      Array tensor = array("weights", value);
      check_weights(plan_.problem(), layout, layout_of("weights", tensor), stored);
      return tensor;
    });
  }

  void* scratch(const char* name, nb::handle value, std::size_t (Plan::*bytes)() const) {
    return pointer(value, [&] { return memory(name, value, (plan_.*bytes)()); });
  }

  [[nodiscard]] PackedWeights packed(const HeldWeights& held) const {
    if (held.device != device) throw InputError("the weights were packed on another GPU");
    return held.weights;
  }

  void run(const auto& operands) const {
    without_gil([&] { plan_.run(operands, stream); });
  }

  std::vector<Array> arrays;

 private:
  void* pointer(nb::handle value, auto take) {
    std::uintptr_t address = 0;
    if (value.is_none() || nb::try_cast(value, address, /*convert=*/false)) return reinterpret_cast<void*>(address);
    return const_cast<void*>(arrays.emplace_back(take()).data());
  }

  const Plan& plan_;
  std::vector<nb::str> names_;
};

DeviceQuantization or_none(const DeviceQuantization* given) { return given != nullptr ? *given : DeviceQuantization(); }

void run_gemm(const Plan& plan, nb::handle a, nb::handle b, nb::handle c, nb::handle bias, nb::handle residual,
              nb::handle workspace, nb::handle stream, float alpha, float beta, const DeviceQuantization* quantization,
              nb::handle epilogue) {
  Call call(plan, stream);
  call.run(GemmOperands{call.operand("a", Operand::input, a), call.operand("b", Operand::weights, b),
                        call.operand("c", Operand::output, c), call.operand("bias", Operand::bias, bias),
                        call.operand("residual", Operand::residual, residual), alpha, beta, or_none(quantization),
                        call.scratch("workspace", workspace, &Plan::workspace_bytes), call.epilogue(epilogue)});
}

void run_conv(const Plan& plan, nb::handle x, const HeldWeights& weights, nb::handle y, nb::handle bias,
              nb::handle residual, nb::handle workspace, nb::handle stream, float alpha, float beta,
              const DeviceQuantization* quantization, nb::handle epilogue) {
  if (std::holds_alternative<SparseConv>(plan.problem())) throw InputError("a sparse convolution needs a map");
  Call call(plan, stream);
  call.run(ConvOperands{call.operand("x", Operand::input, x), call.packed(weights),
                        call.operand("y", Operand::output, y), call.operand("bias", Operand::bias, bias),
                        call.operand("residual", Operand::residual, residual), alpha, beta, or_none(quantization),
                        call.scratch("workspace", workspace, &Plan::workspace_bytes), call.epilogue(epilogue)});
}

void run_sparse(const Plan& plan, nb::handle x, const HeldWeights& weights, const HeldMap& map, nb::handle y,
                nb::handle bias, nb::handle residual, nb::handle stream, float alpha, float beta, nb::handle epilogue) {
  Call call(plan, stream);
  const std::int64_t rows = map.map.output_capacity();
  call.run(SparseOperands{call.operand("x", Operand::input, x, map.map.input_capacity()), call.packed(weights), map.map,
                          call.operand("y", Operand::output, y, rows), call.operand("bias", Operand::bias, bias),
                          call.operand("residual", Operand::residual, residual, rows), alpha, beta,
                          call.epilogue(epilogue, rows)});
}

void run_weight_gradient(const Plan& plan, nb::handle x, nb::handle dy, const HeldMap& map, nb::handle dw,
                         nb::handle workspace, nb::handle stream, float alpha) {
  const auto* conv = std::get_if<SparseConv>(&plan.problem());
  if (conv == nullptr || conv->gradient != Gradient::weight) throw InputError("the plan is not for a weight gradient");
  Call call(plan, stream);
  call.run(WeightGradientOperands{call.operand("x", Operand::input, x, map.map.input_capacity()),
                                  call.operand("dy", Operand::weights, dy, map.map.output_capacity()), map.map,
                                  call.operand("dw", Operand::output, dw),
                                  call.scratch("workspace", workspace, &Plan::workspace_bytes), alpha});
}

HeldWeights pack(const Plan& plan, nb::handle weights, const std::string& layout_name, nb::handle packed,
                 nb::handle stream, const std::optional<std::string>& type) {
  Call call(plan, stream);
  const Type stored =
      parse_optional<Type>(type).value_or(std::visit([](const auto& each) { return each.type; }, plan.problem()));
  const auto layout = parse_name<WeightLayout>(layout_name);
  void* to = call.scratch("packed", packed, &Plan::packed_weights_bytes);
  const Array memory = call.arrays.empty() ? Array() : call.arrays.front();
  const void* from = call.weights(weights, layout, stored);
  return {without_gil([&] { return plan.pack(from, stored, layout, to, call.stream); }), call.device, memory};
}

nb::dict operands_by_name(const Plan& plan) {
  nb::dict operands;
  for (const OperandInfo& each : plan.operands()) operands[each.name.c_str()] = nb::cast(each, nb::rv_policy::copy);
  return operands;
}

template <class T>
T field(nb::handle object, const char* name, const char* expected) {
  T value{};
  if (!nb::try_cast(object.attr(name), value)) throw InputError(std::string(name) + " must be " + expected);
  return value;
}

DeviceQuantization upload(const Plan& plan, nb::handle numbers) {
  const auto tensor = [&](const char* name) {
    const auto given = field<std::optional<std::pair<float, int>>>(numbers, name, "(scale, whole zero point)");
    return given ? Quantized{given->first, given->second} : Quantized{};
  };
  const Quantization quantization{tensor("input"),
                                  field<std::vector<float>>(numbers, "weight_scales", "one number, or a flat list"),
                                  tensor("output"),
                                  field<std::vector<std::int32_t>>(numbers, "int_bias", "a flat list of int32"),
                                  field<std::vector<float>>(numbers, "float_bias", "a flat list of numbers"),
                                  tensor("residual"),
                                  tensor("intermediate"),
                                  field<std::optional<int>>(numbers, "low", "a whole number"),
                                  field<std::optional<int>>(numbers, "high", "a whole number")};
  return without_gil([&] { return plan.upload(quantization); });
}

}  // namespace

void define_plan(nb::module_& module) {
  const nb::class_<DeviceQuantization> opaque(module, "DeviceQuantization",
                                              "Keep it as long as runs and CUDA graphs use it.");

  nb::class_<HeldWeights>(module, "PackedWeights", "What Plan.pack() wrote. It keeps that tensor alive.")
      .def(
          "__init__",
          [](HeldWeights* self, std::uintptr_t address, std::uint64_t layout, int device) {
            new (self) HeldWeights{{reinterpret_cast<void*>(address), layout}, device, {}};
          },
          "address"_a, "layout"_a, "device"_a, "For packed weights that were copied to another address.")
      .def_prop_ro("layout", [](const HeldWeights& self) { return self.weights.layout; });

  const auto as_tuple = [](const std::vector<std::int64_t>& values) { return nb::tuple(nb::cast(values)); };
  nb::class_<OperandInfo>(module, "OperandInfo", "One of the things in device memory that Plan.run() takes.")
      .def_ro("name", &OperandInfo::name)
      .def_prop_ro("role", [](const OperandInfo& self) { return to_name(self.role); })
      .def_prop_ro("type", [](const OperandInfo& self) { return to_name(self.layout.type); })
      .def_prop_ro("shape", [=](const OperandInfo& self) { return as_tuple(self.layout.sizes); })
      .def_prop_ro("strides", [=](const OperandInfo& self) { return as_tuple(self.layout.strides); })
      .def_ro("align_bytes", &OperandInfo::align_bytes);

  nb::class_<Plan>(module, "Plan", "A problem with its kernels chosen, compiled and loaded.")
      .def("run", run_sparse, "x"_a, "weights"_a, "map"_a, "y"_a, optional("bias"), optional("residual"),
           optional("stream"), "alpha"_a = 1, "beta"_a = 1, optional("epilogue"))
      .def("run", run_conv, "x"_a, "weights"_a, "y"_a, optional("bias"), optional("residual"), optional("workspace"),
           optional("stream"), "alpha"_a = 1, "beta"_a = 1, optional("quantization"), optional("epilogue"))
      .def("run", run_gemm, "a"_a, "b"_a, "c"_a, optional("bias"), optional("residual"), optional("workspace"),
           optional("stream"), "alpha"_a = 1, "beta"_a = 1, optional("quantization"), optional("epilogue"),
           "Queues the work. Operands are DLPack tensors, which are checked, or addresses, which are not.")
      .def("run_weight_gradient", run_weight_gradient, "x"_a, "dy"_a, "map"_a, "dw"_a, optional("workspace"),
           optional("stream"), "alpha"_a = 1, "The same for a problem with gradient='weight'. `dw` is [k, volume, c].")
      .def("pack", pack, "weights"_a, "layout"_a, "packed"_a, optional("stream"), optional("type"),
           "Queues the packing of a convolution's weights into `packed`, which has packed_weights_bytes. "
           "`type` is that of the weights: the layer's or, for a sparse one, f32.")
      .def("upload", upload, "quantization"_a, "Checks the numbers, and copies them to the GPU.")
      .def_prop_ro("operands", operands_by_name)
      .def_prop_ro("epilogue_names", &Plan::epilogue_names)
      .def_prop_ro("packed_weights_bytes", &Plan::packed_weights_bytes)
      .def_prop_ro("workspace_bytes", &Plan::workspace_bytes)
      .def_prop_ro("config", &Plan::config)
      .def_prop_ro("device", &Plan::device)
      .def_prop_ro("source", [](const Plan& plan) { return to_name(plan.source()); })
      .def_prop_ro("problem", [](const Plan& plan) { return from_problem(plan.problem()); })
      .def("__repr__", [](const Plan& plan) {
        return nb::str("<Plan {} ({}) for {}>").format(plan.config(), to_name(plan.source()), to_json(plan.problem()));
      });
}

}  // namespace tilewright::python
