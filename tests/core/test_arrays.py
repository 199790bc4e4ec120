"""torch and DLPack tensors as inputs."""

import json

import numpy as np
import pytest

import opwright
from opwright.core.arrays import as_array
from opwright_service.client.bodies import json_text
from support.prerequisites import oracle

torch = oracle("torch")
TYPES = ["float32", "bfloat16", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu"]
VALUES = [[1.0, 2.0, 4.0], [0.5, 0.25, 8.0]]


class Old:
    """Has nothing but the first version of DLPack."""

    def __init__(self, tensor):
        self.tensor = tensor

    def __dlpack__(self, stream=None):
        return self.tensor.__dlpack__()


class OnDevice(Old):
    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, *, dl_device=None, max_version=None, **_):
        assert dl_device == (1, 0)
        return self.tensor.__dlpack__(max_version=max_version)


@pytest.mark.parametrize("dtype", TYPES)
def test_any_type_and_any_strides(dtype):
    tensor = torch.tensor(VALUES).to(getattr(torch, dtype)).T
    for given in (tensor, Old(tensor), OnDevice(tensor), tensor.clone().requires_grad_()):
        result = opwright.compute("copy", input=given)
        assert (result.dtype.name, result.T.tolist()) == (dtype, VALUES)


def test_pairs_of_float4_are_unpacked_along_the_dense_axis():
    pairs = torch.tensor([[0x21, 0xF7], [0, 0x43]], dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    assert as_array(pairs, "x").tolist() == as_array(pairs.T, "x").T.tolist() == [[0.5, 1, 6, -6], [0, 0, 1.5, 2]]


def test_prepare_explain_and_models_take_them_too():
    x = torch.tensor(VALUES, dtype=torch.bfloat16, requires_grad=True)
    assert opwright.prepare("add", {"backend": "reference"}, constants={"b": x})(a=x).tolist() == (x + x).tolist()
    assert opwright.explain("add", actual=x + x, a=x, b=x).verdict == "match"
    assert opwright.explain("add", actual={"output": x + x}, a=x, b=x.to_sparse()).verdict == "match"
    nodes = [{"name": "y", "operator": "copy", "inputs": {"input": "x"}}]
    for dtype in ("bfloat16", "float8_e4m3fn"):
        graph = {"inputs": {"x": {"shape": [2, 3], "dtype": dtype}}, "nodes": nodes, "outputs": ["y"]}
        model, given = opwright.load_model(json.dumps(graph).encode()), x.to(getattr(torch, dtype))
        assert model.run(given)["y"].tolist() == model.run({"x": given})["y"].tolist() == VALUES
        assert opwright.explain(model, actual={"y": given}, x=given).verdict == "match"


@pytest.mark.parametrize("given", [torch.empty(2, device="meta"), [[1], [2, 3]], torch.ones(2, dtype=torch.complex64)])
def test_what_holds_no_real_numbers_is_refused(given):
    with pytest.raises(opwright.OpwrightError, match=r"inputs\.input"):
        opwright.compute("copy", input=given)


def test_a_tensor_on_the_cpu_is_not_copied():
    tensor = torch.zeros(3)
    assert np.shares_memory(as_array(tensor, "x"), tensor.numpy())


@pytest.mark.parametrize("dtype", [torch.bfloat16, "torch.bfloat16", "BF16"])
def test_a_call_may_name_a_type_as_torch_does(dtype):
    call = {"backend": "reference", "params": {"dtype": dtype}}
    for spelt in (call, json.loads(json_text(call))):
        assert opwright.compute("cast", spelt, input=torch.tensor(VALUES)).dtype.name == "bfloat16"


def test_several_outputs_may_be_judged_as_the_tuple_that_torch_gives():
    call, values = {"convention": "pytorch", "params": {"k": 2}}, torch.tensor(VALUES)
    assert opwright.explain("top_k", call, input=values, actual=values.topk(2)).verdict == "match"
    wrong = (values.topk(2).values, values.topk(2, largest=False).indices)
    assert opwright.explain("top_k", call, input=values, actual=wrong, budget=0).verdict == "unexplained"


def test_a_tensor_with_a_gradient_serves_as_data_and_for_a_models_cases():
    values = torch.tensor(VALUES, dtype=torch.bfloat16, requires_grad=True)
    spec = {"shape": [2, 3], "dtype": "bfloat16"}
    negated = opwright.compute("neg", {"backend": "reference", "inputs": {"input": spec | {"data": values}}})
    graph = {"inputs": {"x": spec}, "nodes": [{"name": "y", "operator": "neg", "inputs": {"input": "x"}}]}
    [case] = opwright.cases(opwright.load_model(json.dumps(graph | {"outputs": ["y"]}).encode()), inputs={"x": values})
    assert (-negated).tolist() == case.inputs["input"].tolist() == VALUES
