"""The options that users give to a capture."""

import dataclasses
from typing import Any

from torch.export import ExportedProgram
from torch.fx import GraphModule

from ._calling.axes import Inputs
from ._errors import CaptureError
from ._tracing import strategies
from ._tracing.options import TracingOptions


@dataclasses.dataclass(repr=False)
class ExportOptions(TracingOptions):
    """How a module becomes a graph. docs/export/capture.md says what each option does."""

    def export(
        self,
        mod: Any,
        args: tuple[Any, ...] | None,
        kwargs: dict[str, Any] | None,
        tracing_mode: bool | str = False,
        dynamic_shapes: Any = None,
        same_signature: bool = True,
        input_names: list[str] | None = None,
        exc: bool = True,
        verbose: int = 0,
    ) -> ExportedProgram | GraphModule | None:
        """Captures `mod`. With `tracing` or `dynamo`, the result is a GraphModule.

        `tracing_mode` and `same_signature` are torch._dynamo.export's, for `dynamo`. `input_names`
        name the graph's inputs. If `exc` is false, a failure gives None.
        """
        inputs = Inputs.of(mod, args, kwargs, dynamic_shapes)

        def attempt(options: ExportOptions) -> ExportedProgram | GraphModule:
            tracer = strategies.Tracer(options, mod, inputs, verbose)
            result: ExportedProgram | GraphModule
            if options.dynamo or options.tracing:
                result = tracer.graph_module(tracing_mode, same_signature)
                # These options work on the program that is exported from such a module.
                if options.decomposition_table is not None:
                    result = tracer.program().module(check_guards=False)
                elif options.save_ep or options.validate_ep:
                    tracer.program()
            else:
                result = tracer.program()
            if input_names:
                strategies.rename_inputs(result, input_names)
            return result

        try:
            return strategies.first_success(self, mod, attempt, verbose)
        except CaptureError:
            if exc:
                raise
            return None
