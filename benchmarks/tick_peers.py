"""The peers of a tick model: LightGBM with the same outputs, and the same network in ONNX Runtime.

Each gets its inputs ready-made, runs on one thread, and is called from a compiled loop, one event at a time.
"""

import ctypes
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import onnx
import onnxruntime as ort
from llvmlite import binding as llvm
from llvmlite import ir
from numba import njit
from onnx import TensorProto, helper
from onnxruntime.quantization import quantize_dynamic

from tickcast.engine.cpu import PATH
from tickcast.evaluation.baselines.boosting import _HELD_OUT, _MAX_TREES, _PATIENCE, _SETTINGS
from tickcast.export.forms import forecast_graph, initial_state, step_graph
from tickcast.forecaster.forecaster import Forecaster
from tickcast.serving.features import Features

ROWS = 4096  # distinct events, too many for the branch predictor to learn
type Forests = Sequence[lightgbm.Booster]
type Loop = Callable[[], np.ndarray]  # runs all the rows


def microseconds(loop: Loop, seconds: float) -> float:
    """The median time per row."""
    loop()
    times, end = [], time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        rows = len(loop())
        times.append((time.perf_counter() - start) / rows)
    return float(np.median(times)) * 1e6


def tree_inputs(features: Features) -> np.ndarray:
    """What the network is given about the moment: the latest row, and each step's own inputs, each once."""
    inputs = np.hstack([features.historical, features.future.reshape(len(features.future), -1)])
    return np.ascontiguousarray(inputs[:, np.sort(np.unique(inputs, axis=1, return_index=True)[1])])


def grow(features: Features, inputs: np.ndarray, levels: Sequence[float]) -> Forests:
    """A forest for each step's quantiles, mean and two probabilities, stopped early as the backtest's are."""
    settings = _SETTINGS | {"min_data_in_leaf": int(np.sqrt(len(inputs))), "use_missing": False}
    forests = []
    for step, outcome in enumerate(features.standardized.T):
        known = np.isfinite(outcome)
        x, y, move = inputs[known], outcome[known], (features.outcome[:, step] - features.last)[known]
        cut = int(len(y) * (1 - _HELD_OUT))
        jobs = [({"alpha": level}, y) for level in levels] + [({"objective": "l2"}, y)]
        jobs += [({"objective": "binary"}, 1.0 * (sign * move > 1e-9)) for sign in (-1, 1)]
        training = lightgbm.Dataset(x[:cut], y[:cut], params=settings).construct()
        held_out = training.create_valid(x[cut:], y[cut:], params=settings).construct()
        for own, label in jobs:
            training.set_label(label[:cut])
            held_out.set_label(label[cut:])
            stopping = lightgbm.early_stopping(_PATIENCE, verbose=False)
            forests.append(
                lightgbm.train(settings | own, training, _MAX_TREES, [held_out], callbacks=[stopping])
            )
    return forests


def _trees(forests: Forests) -> list[tuple[int, list[dict[str, Any]]]]:
    """Each tree's output, and its nodes. A split names its children by their places."""
    trees = []
    for output, forest in enumerate(forests):
        for tree in forest.dump_model()["tree_info"]:
            nodes = [tree["tree_structure"]]
            for node in nodes:
                if "threshold" in node:
                    node["children"] = len(nodes), len(nodes) + 1
                    nodes += [node["left_child"], node["right_child"]]
            trees.append((output, nodes))
    return trees


def _native_loop(library: Path, name: str, rows: np.ndarray, outputs: int) -> Loop:
    """For `void name(const void *row, int 1, double *out)`."""
    function = ctypes.CDLL(library)[name]
    function.argtypes, function.restype = (ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p), None

    @njit
    def run(rows: np.ndarray, out: np.ndarray) -> np.ndarray:
        for i in range(len(rows)):
            function(rows[i].ctypes.data, 1, out[i].ctypes.data)
        return out

    return lambda: run(rows, np.zeros((len(rows), outputs), rows.dtype))


def lleaves_loop(forests: Forests, rows: np.ndarray, folder: Path) -> Loop:
    """lleaves' code, set as it advises for single rows: no blocking, inlining, and the small code model.

    Its own `compile` needs a pass manager that llvmlite has dropped, so the same -O3 is run here.
    """
    from lleaves.compiler.tree_compiler import gen_forest, parse_to_ast

    glue, pointer, whole = ir.Module(), ir.FloatType().as_pointer(), ir.IntType(32)
    every = ir.Function(glue, ir.FunctionType(ir.VoidType(), [pointer, whole, pointer]), "forests")
    builder, modules = ir.IRBuilder(every.append_basic_block()), []
    for k, forest in enumerate(forests):
        forest.save_model(folder / "forest.txt")
        parsed, module = parse_to_ast(str(folder / "forest.txt")), ir.Module()
        parsed.raw_score = True
        gen_forest(parsed, module, forest.num_trees(), f"forest_{k}", False)
        root = ir.Function(glue, module.globals[f"forest_{k}"].ftype, f"forest_{k}")
        builder.call(root, [every.args[0], builder.gep(every.args[2], [whole(k)]), whole(0), whole(1)])
        modules.append(llvm.parse_assembly(str(module)))
    builder.ret_void()
    module = llvm.parse_assembly(str(glue))
    for own in modules:
        module.link_in(own)
    machine = llvm.Target.from_default_triple().create_target_machine(
        llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten(), 3, "pic", "small"
    )
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=3))
    passes.getModulePassManager().run(module, passes)
    (folder / "lleaves.o").write_bytes(machine.emit_object(module))
    subprocess.run(
        ["cc", "-shared", "-Wl,-Bsymbolic", "lleaves.o", "-o", "lleaves.so"], cwd=folder, check=True
    )
    return _native_loop(folder / "lleaves.so", "forests", rows, len(forests))


def tl2cgen_loop(forests: Forests, rows: np.ndarray, folder: Path) -> Loop:
    """TL2cgen's C, with branches annotated from the data, as its guide to optimizing advises."""
    import tl2cgen
    from treelite import model_builder as builders

    trees, count = _trees(forests), len(forests)
    builder = builders.ModelBuilder(
        threshold_type="float32",
        leaf_output_type="float32",
        metadata=builders.Metadata(rows.shape[1], "kRegressor", False, count, [1] * count, (1, 1)),
        tree_annotation=builders.TreeAnnotation(
            len(trees), [output for output, _ in trees], [0] * len(trees)
        ),
        postprocessor=builders.PostProcessorFunc("identity"),
        base_scores=[0.0] * count,
    )
    for _, nodes in trees:
        builder.start_tree()
        for key, node in enumerate(nodes):
            builder.start_node(key)
            if "children" in node:
                children = dict(zip(("left_child_key", "right_child_key"), node["children"], strict=True))
                builder.numerical_test(
                    node["split_feature"],
                    _below(node["threshold"]),
                    default_left=True,
                    opname="<=",
                    **children,
                )
            else:
                builder.leaf(node["leaf_value"])
            builder.end_node()
        builder.end_tree()
    model, branches = builder.commit(), folder / "branches.json"
    tl2cgen.annotate_branch(model, tl2cgen.DMatrix(rows), branches, nthread=1)
    settings = {"annotate_in": str(branches), "parallel_comp": 2}
    tl2cgen.export_lib(model, "gcc", folder / "tl2cgen.so", settings, options=["-march=native"])
    return _native_loop(folder / "tl2cgen.so", "predict", rows, count)


def _below(threshold: float) -> float:
    """The largest float32 that is at most `threshold`, which splits float32 inputs in the same way."""
    rounded = np.float32(threshold)
    return float(rounded if float(rounded) <= threshold else np.nextafter(rounded, -np.inf))


def onnx_trees_loop(forests: Forests, rows: np.ndarray, _: Path) -> Loop:
    """One TreeEnsembleRegressor for all the outputs."""
    splits, leaves = [], []
    for tree, (output, nodes) in enumerate(_trees(forests)):
        for key, node in enumerate(nodes):
            if "children" in node:
                test = node["split_feature"], _below(node["threshold"]), "BRANCH_LEQ", *node["children"]
            else:
                test = 0, 0.0, "LEAF", 0, 0
                leaves.append((tree, key, output, float(node["leaf_value"])))
            splits.append((tree, key, *test))
    names = ["treeids", "nodeids", "featureids", "values", "modes", "truenodeids", "falsenodeids"]
    names = [f"nodes_{name}" for name in names] + [
        f"target_{name}" for name in (*names[:2], "ids", "weights")
    ]
    columns = dict(zip(names, [*zip(*splits, strict=True), *zip(*leaves, strict=True)], strict=True))
    node = helper.make_node(
        "TreeEnsembleRegressor", ["row"], ["out"], domain="ai.onnx.ml", n_targets=len(forests), **columns
    )
    body = helper.make_graph([node], "trees", [_tensor("row", (1, rows.shape[1]))], [_tensor("out", None)])
    return _scan(body, {"row": rows[:, None]}, {}, carried=False)


TREE_PEERS = {"lleaves": lleaves_loop, "TL2cgen": tl2cgen_loop, "ONNX Runtime": onnx_trees_loop}


def network_loops(model: Forecaster, features: Features, folder: Path) -> Iterator[tuple[str, Loop]]:
    """The network's decoder on a full state, which is all that most events need, and then its whole step."""
    config, features = model.config, features[: ROWS // 8]
    state = initial_state(config, 1)
    state["visible"][:] = 1
    for work, build in (("decoder alone", forecast_graph), ("encoder and decoder", step_graph)):
        rows = {"historical": features.historical[:, None]} if build is step_graph else {}
        rows["future"] = features.future[:, None]
        onnx.save(
            build(config, model.weights, batch=1, static=features.static[None]).model(), folder / "FP32"
        )
        # Without VNNI, full 8-bit weights saturate, and this is the documented setting.
        quantize_dynamic(folder / "FP32", folder / "INT8", reduce_range=PATH == "avx2")
        for precision in ("FP32", "INT8"):
            body = onnx.load(folder / precision).graph
            yield f"{precision}, {work}", _scan(body, rows, state, carried=build is step_graph)


def _tensor(name: str, shape: Any) -> Any:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)


def _scan(body: Any, rows: dict[str, np.ndarray], state: dict[str, np.ndarray], *, carried: bool) -> Loop:
    """`body` on each of `rows`, inside ONNX Runtime. State that is not `carried` is read in place."""
    inputs, (result, *after) = {own.name: own for own in body.input}, body.output
    names = [*(state if carried else ()), *rows]
    inner = helper.make_graph(
        body.node, "body", [inputs[name] for name in names], [*after, result], body.initializer
    )
    feed = {
        f"all_{name}" if name in names else name: np.ascontiguousarray(x)
        for name, x in (state | rows).items()
    }
    outputs = [*(f"last_{own.name}" for own in after), "results"]
    scan = helper.make_node(
        "Scan", [f"all_{name}" for name in names], outputs, body=inner, num_scan_inputs=len(rows)
    )
    graph = helper.make_graph(
        [scan], "loop", [_tensor(n, x.shape) for n, x in feed.items()], [_tensor("results", None)]
    )
    sets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 3)]
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads, options.log_severity_level = 1, 1, 3
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    content = helper.make_model_gen_version(graph, opset_imports=sets).SerializeToString()
    session = ort.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, feed)[0][:, 0]
