"""`runtime=example`: a torch.export program in which each BatchNorm is folded into the convolution before it."""

import copy
import shutil
from collections.abc import Callable
from operator import attrgetter
from pathlib import Path
from typing import Any

import torch
from torch.nn.utils.fusion import fuse_conv_bn_weights

from pipeline.plugins import (
    Cache,
    Calibration,
    Engine,
    FlatModel,
    Inputs,
    Loader,
    Runtime,
    Session,
    Target,
    Workload,
    converting,
    tensors_in,
    with_tensors,
    workload_digest,
)

FILE = "folded.pt2"


class Folded(Runtime):
    packages = ("torch",)

    def describe(self) -> str:
        return f"torch.export {torch.__version__}, with BatchNorm folded"

    def build(self, workload: Workload, target: Target, calibration: Calibration, cache: Cache) -> Workload:
        example = tuple(tensors_in(workload.inputs))

        def convert(folder: Path) -> None:
            model = FlatModel(copy.deepcopy(workload.model), workload.inputs)
            graph = torch.export.export(model, example).module()
            fold_batch_norms(graph)
            torch.export.save(torch.export.export(graph, example), folder / FILE)

        with converting("folding BatchNorm"), workload.active():
            # The key holds all that the file depends on. The cache adds this package's version and source.
            folder = cache.entry("example", (workload_digest(workload), workload.batch_size), convert)
            engine = FoldedEngine(folder / FILE, workload.bind()())
        return workload.replace(engine=engine).noting(facts={"runtime.precision": "fp32", "runtime.provider": "cpu"})


class FoldedEngine(Engine):
    identity = "folded"

    def __init__(self, file: Path, outputs: Any) -> None:
        self.files, self.module, self._nesting = (file,), torch.export.load(file).module(), outputs

    def session(self) -> Session:
        def bind(inputs: Inputs) -> Callable[[], Any]:
            tensors = tensors_in(inputs)
            return lambda: with_tensors(self._nesting, self.module(*tensors))

        return bind

    def export(self, workload: Workload, folder: Path) -> Loader:
        shutil.copy(self.files[0], folder)
        return Loader("example", Path(__file__).with_name("load.py.jinja"), packages=("torch",))


def fold_batch_norms(module: Any) -> None:
    def value(node: Any) -> Any:
        return node and attrgetter(node.target)(module)

    for norm in module.graph.find_nodes(op="call_function", target=torch.ops.aten.batch_norm.default):
        conv, scale, shift, mean, variance, training, _, epsilon = norm.args[:8]
        if training or conv.target is not torch.ops.aten.conv2d.default or len(conv.users) > 1:
            continue
        images, weight, bias = (*conv.args, None)[:3]
        if any(node and node.op != "get_attr" for node in (weight, bias, scale, shift, mean, variance)):
            continue  # computed on each call
        fused = fuse_conv_bn_weights(*map(value, (weight, bias, mean, variance)), epsilon, value(scale), value(shift))
        names = [f"{conv.name}_{part}" for part in ("weight", "bias")]
        for name, parameter in zip(names, fused, strict=True):
            module.register_parameter(name, parameter)
        with module.graph.inserting_before(conv):
            conv.args = (images, *map(module.graph.get_attr, names), *conv.args[3:])
        norm.replace_all_uses_with(conv)
        module.graph.erase_node(norm)
    module.graph.eliminate_dead_code()
    module.delete_all_unused_submodules()
    module.recompile()
