"""onnxruntime as a contestant, with constant weights and a bound output."""

import numpy as np
import onnx
import onnxruntime

import lanewise as lw
from benchmarks.harness import Contestant, as_numpy

CONTRIB = "com.microsoft"
BLOCKED = "com.microsoft.nchwc"


def node(operator, inputs, output="y", domain="", **attributes):
    """`inputs` are names, separated by spaces."""
    return onnx.helper.make_node(operator, inputs.split(), [output], domain=domain, **attributes)


def session(model):
    """A session for a model's path or bytes, on as many threads as Lanewise now has."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = lw.info().threads
    options.log_severity_level = 3
    # Its workers would otherwise spin through the next contestant's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def onnx_contestant(name, nodes, inputs, constants, convert=as_numpy, check=None):
    """A graph from `inputs` to "y". Weights belong in `constants`: only those are packed ahead."""

    def prepare():
        runner = session(serialised_model(nodes, inputs, constants))
        [result] = runner.run(None, inputs)
        result = np.zeros_like(result)
        binding = runner.io_binding()
        for input_name, array in inputs.items():
            binding.bind_cpu_input(input_name, array)
        binding.bind_output("y", "cpu", 0, result.dtype, result.shape, result.ctypes.data)

        def call():
            runner.run_with_iobinding(binding)
            return result

        return call

    return Contestant(name, prepare, convert, reuses_output=True, check=check, obeys_isa=False)


def serialised_model(nodes, inputs, constants):
    helper = onnx.helper
    graph = helper.make_graph(
        nodes,
        "peer",
        inputs=[
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in inputs.items()
        ],
        outputs=[helper.make_empty_tensor_value_info("y")],
        initializer=[onnx.numpy_helper.from_array(np.asarray(v), name) for name, v in constants.items()],
    )
    opsets = [helper.make_opsetid("", 19), helper.make_opsetid(CONTRIB, 1), helper.make_opsetid(BLOCKED, 1)]
    return helper.make_model(graph, ir_version=9, opset_imports=opsets).SerializeToString()
