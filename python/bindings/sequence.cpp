// Sequence, for the code that torch.compile's backend generates. Operands are addresses, which are taken on trust.
#include "bindings.hpp"

namespace tilewright::python {
namespace {

using Address = std::uintptr_t;

void* pointer_to(Address address) { return reinterpret_cast<void*>(address); }

template <class Operands>
BoundPlan bound_plan(const Plan& plan, Operands operands, Address workspace, const DeviceQuantization* quantization,
                     const std::vector<Address>& epilogue) {
  operands.workspace = pointer_to(workspace);
  if (quantization != nullptr) operands.quantization = *quantization;
  for (const Address address : epilogue) operands.epilogue.add(pointer_to(address));
  return {plan, operands};
}

BoundPlan bind_gemm(const Plan& plan, Address a, Address b, Address c, Address workspace,
                    const DeviceQuantization* quantization, const std::vector<Address>& epilogue) {
  const GemmOperands operands{.a = pointer_to(a), .b = pointer_to(b), .c = pointer_to(c)};
  return bound_plan(plan, operands, workspace, quantization, epilogue);
}

BoundPlan bind_conv(const Plan& plan, Address x, const HeldWeights& weights, Address y, Address workspace,
                    const DeviceQuantization* quantization, const std::vector<Address>& epilogue) {
  const ConvOperands operands{.x = pointer_to(x), .weights = weights.weights, .y = pointer_to(y)};
  return bound_plan(plan, operands, workspace, quantization, epilogue);
}

void run_sequence(const Sequence& sequence, Address stream) {
  without_gil([&] { sequence.run(static_cast<Stream>(pointer_to(stream))); });
}

}  // namespace

void define_sequence(nb::module_& module) {
  const nb::class_<BoundPlan> opaque(module, "_BoundPlan");
  module.def("_bind", bind_conv, "plan"_a, "x"_a, "weights"_a, "y"_a, "workspace"_a, "quantization"_a.none(),
             "epilogue"_a);
  module.def("_bind", bind_gemm, "plan"_a, "a"_a, "b"_a, "c"_a, "workspace"_a, "quantization"_a.none(), "epilogue"_a);
  nb::class_<Sequence>(module, "_Sequence").def(nb::init<std::vector<BoundPlan>>()).def("run", run_sequence);
}

}  // namespace tilewright::python
