"""The lines of Inductor's generated code that run layers. Small layers that follow each other share one call:

tilewright_buf0 = tilewright_runtime.Group()                    # These are in the module's header, so they
tilewright_buf0.add(tilewright_runtime.Layer(...), tensors=3)   # also run when a cache serves the module.
tilewright_buf0.add(tilewright_runtime.Layer(...), tensors=3)

buf0 = empty_strided_cuda(...)
tilewright_tensors = [x, first_weight, buf0]
buf1 = empty_strided_cuda(...)
tilewright_tensors += [buf0, second_weight, buf1]
tilewright_buf0(tilewright_tensors, sizes=())
del tilewright_tensors
"""

import dataclasses
from typing import Any

import sympy
from torch._inductor import ir
from torch._inductor.codegen import wrapper as lines
from torch._inductor.codegen.wrapper import pexpr

# A group keeps its tensors alive, and starts only when all are allocated. Larger layers hide the host's time anyway.
_MOST_GROUP_BYTES = 8 << 20


@dataclasses.dataclass
class _RunLine(lines.WrapperLine):
    group: str
    symbols: tuple[sympy.Symbol, ...]
    device: Any
    spare_bytes: int
    """What the outputs of more layers may take."""

    def codegen(self, code: Any) -> None:
        sizes = "".join(f"{pexpr(symbol)}, " for symbol in self.symbols)
        code.writeline(f"{self.group}(tilewright_tensors, sizes=({sizes}))")
        code.writeline("del tilewright_tensors")


def _queues_nothing(line: Any) -> bool:
    """Whether a line may run before the layers that stand above it."""
    if isinstance(line, str):
        return line.startswith(("#", "assert_size_stride("))
    return isinstance(line, lines.MemoryPlanningLine | lines.FreeLine | lines.CommentLine | lines.LineContext)


class LayerCall(ir.ExternKernelOut):
    definition: str
    """Python that makes its runtime.Layer."""
    symbols: tuple[sympy.Symbol, ...]
    packs_always: bool
    """Its weight may then be an earlier layer's output, and takes the group's scratch memory, so it must come first."""

    def codegen(self, wrapper: Any) -> None:
        root = wrapper
        while getattr(root, "parent_wrapper", None):
            root = root.parent_wrapper
        root.add_import_once("import tilewright.torch.backend.runtime as tilewright_runtime")
        root.add_import_once("tilewright_graph = tilewright_runtime.Graph()")

        tensors = [each.codegen_reference() for each in (*self.inputs, self)]  # type: ignore[union-attr]
        joined = self._take_open_group(wrapper.lines)
        run = joined or _RunLine(f"tilewright_{self.get_name()}", self.symbols, self.get_device(), _MOST_GROUP_BYTES)
        run.spare_bytes -= self._output_bytes()
        if not joined:
            root.header.writeline(f"{run.group} = tilewright_runtime.Group()")
        root.header.writeline(f"{run.group}.add({self.definition}, tensors={len(tensors)})")
        self.codegen_comment(wrapper)
        wrapper.writeline(f"tilewright_tensors {'+=' if joined else '='} [{', '.join(tensors)}]")
        wrapper.writeline(run)

    def _output_bytes(self) -> int:
        """An output of dynamic size may be too large for any group."""
        size = sympy.prod(self.get_size()) * self.get_dtype().itemsize
        return _MOST_GROUP_BYTES + 1 if self.symbols or sympy.sympify(size).free_symbols else int(size)

    def _take_open_group(self, written: list[Any]) -> _RunLine | None:
        """Removes the line that runs the previous layers, if this one can join them."""
        last = next((index for index in reversed(range(len(written))) if not _queues_nothing(written[index])), None)
        if last is None or not isinstance(run := written[last], _RunLine):
            return None
        if self.packs_always or run.device != self.get_device() or run.spare_bytes < self._output_bytes():
            return None
        del written[last]
        return run
