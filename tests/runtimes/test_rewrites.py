"""The rewrites of an ONNX graph that do less work for the same answers."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import transformers as hf
from onnx import TensorProto, helper, numpy_helper
from torch import nn

from pipeline.runtimes.onnx.embedding_tables import quantise_tables
from pipeline.worker.steps.chain import final_workload
from pipeline.workload.tensors import bind_module, tensors_in
from tests.support.jobs import settings_in, settings_with
from tests.support.tiny_hf import LIMIT, SIZES, sentences, tokenizer, write_table


def converted(settings):
    with torch.no_grad():
        workload = final_workload(settings)
    return workload, onnx.load(workload.engine.files[0], load_external_data=False).graph


def products_on_one_token(graph):
    positions = {
        value.name: [size.dim_value for size in value.type.tensor_type.shape.dim] for value in graph.value_info
    }
    return sum(node.op_type == "MatMul" and positions.get(node.output[0], [])[1:-1] == [1] for node in graph.node)


def assert_same_answers(workload, inputs):
    with torch.no_grad():
        wanted = tensors_in(bind_module(workload.model, inputs)())
    for got, right in zip(tensors_in(workload.bind(inputs)()), wanted, strict=True):
        torch.testing.assert_close(got, right, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("name", "on_one_token"), [("pairs", 4), ("roberta", 4), ("vit", 4), ("tagger", 0)])
def test_attention_is_fused_and_only_the_token_that_is_read_is_computed(name, on_one_token, tiny, folder):
    if name == "roberta":
        sizes = {"vocab_size": 23, "max_position_embeddings": LIMIT + 2, "initializer_range": 0.2, "pad_token_id": 0}
        for part in (hf.RobertaForSequenceClassification(hf.RobertaConfig(**sizes, **SIZES)), tokenizer()):
            part.save_pretrained(folder / name)
    texts = {"calibration": write_table("texts.tsv", ["text"], [[text] for text in sentences(8)])}
    model = folder / name if name == "roberta" else tiny(name)
    workload, graph = converted(settings_in(folder, model, {} if name == "vit" else texts, runtime="onnxruntime"))
    assert sum(node.op_type == "MultiHeadAttention" for node in graph.node) == SIZES["num_hidden_layers"]
    # These are the last block's queries, its output projection and its two feed-forward products.
    assert products_on_one_token(graph) == on_one_token
    for round_ in range(3):
        assert_same_answers(workload, workload.inputs_of_round(round_))


class ReadsTheLastToken(nn.Module):
    """Its second layer mixes positions, so only its third may run on one of them."""

    input_shape = (5, 8)

    def __init__(self):
        super().__init__()
        self.first, self.mixing, self.third = nn.Linear(8, 8), nn.Linear(5, 5), nn.Linear(8, 8)
        self.offsets = nn.Parameter(torch.randn(5, 8))

    def forward(self, x):
        x = self.mixing(self.first(x).transpose(1, 2)).transpose(1, 2)
        return (self.third(x + self.offsets) + x)[:, -1]


def test_the_choice_of_a_token_moves_no_further_than_a_layer_that_mixes_positions(folder):
    workload, graph = converted(settings_with(model=f"{__file__}:ReadsTheLastToken", runtime="onnxruntime"))
    assert products_on_one_token(graph) == 1
    assert_same_answers(workload, workload.inputs)


@pytest.mark.parametrize(("with_outliers", "is_quantised"), [(8, True), (400, False)])
def test_an_embedding_table_takes_8_bits_and_keeps_the_rows_that_would_suffer(with_outliers, is_quantised):
    rows = np.random.default_rng(0).normal(size=(500, 2000)).astype(np.float32)
    rows[:with_outliers, :2] = 45, -45
    graph = helper.make_graph(
        [helper.make_node("Gather", ["table", "ids"], ["rows"])],
        "lookup",
        [helper.make_tensor_value_info("ids", TensorProto.INT64, [None])],
        [helper.make_tensor_value_info("rows", TensorProto.FLOAT, [None, 2000])],
        [numpy_helper.from_array(rows, "table")],
    )
    quantise_tables(graph)
    file = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)]).SerializeToString()
    assert (len(file) < 0.3 * rows.nbytes) == is_quantised
    (got,) = onnxruntime.InferenceSession(file).run(None, {"ids": np.array([7, 499, 0])})
    np.testing.assert_allclose(got, rows[[7, 499, 0]], atol=0.02)
