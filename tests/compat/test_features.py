"""What happens while a feature is off, and what ``doctor`` says of it."""

from unittest import mock

import ninetoothed
import pytest
import torch
from kernels import copy, tensors
from support import counting, strided, tiled

import ninetoothed_spec
from ninetoothed_spec.aot import entry
from ninetoothed_spec.compat import features, pytorch
from ninetoothed_spec.runtime.tracing import tracer


def test_doctor_gives_each_features_state_with_its_reason(terminal):
    rows = {row["name"]: row for row in terminal("doctor", "--json").document["features"]}
    printed = terminal("doctor").out

    assert list(rows) == [feature.name for feature in features.FEATURES]

    for name, row in rows.items():
        assert row["is_on"] == (row["reason"] is None) == (row["instead"] is None)
        assert name in printed and (row["is_on"] or row["reason"][1:] in printed)


@pytest.fixture
def stocks_aot(monkeypatch):
    monkeypatch.setattr(entry, "AOT", features.AOT._replace(lack="it is too old"))

    with (
        mock.patch("ninetoothed.aot._aot", side_effect=StopIteration) as build,
        ninetoothed_spec.enable(),
    ):
        yield build


@pytest.mark.filterwarnings("error")
def test_without_aot_builds_stock_makes_its_own_silently(stocks_aot, tmp_path):
    with pytest.raises(StopIteration):
        ninetoothed.make(tiled(4), copy, tensors(1, 1), "cuda", "name", tmp_path, 2, 1)

    stocks_aot.assert_called_once_with(copy, "cuda", "name", 2, 1)


def test_without_aot_builds_a_target_is_said_to_have_no_effect(stocks_aot, tmp_path):
    options = {"caller": "cuda", "output_dir": tmp_path, "target": "sm_90"}

    with pytest.warns(RuntimeWarning, match="too old. `hint` and"), pytest.raises(StopIteration):
        ninetoothed_spec.make(tiled(4), copy, tensors(1, 1), **options)


def test_without_tracing_the_graph_breaks_at_the_kernel(monkeypatch):
    monkeypatch.setattr(tracer, "_TRACES", False)
    kernel, graphs = ninetoothed_spec.make(tiled(4), copy, tensors(1, 1)), []

    def model(x, y):
        kernel(x + 1, y)

        return y * 2

    def backend(graph, inputs):
        graphs.append(graph)

        return graph

    result = torch.compile(model, backend=backend)(counting(6), strided((6,)))

    assert result.tolist() == [4, 6, 8, 10, 12, 14] and len(graphs) == 2


def test_an_accelerator_may_have_any_name(monkeypatch):
    vendors = mock.Mock(**{"is_available.return_value": True, "is_initialized.return_value": False})
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch._C, "_get_privateuse1_backend_name", lambda: "npu")
    monkeypatch.setattr(torch, "npu", vendors, raising=False)

    assert (pytorch.accelerator(), pytorch.device_module()) == ("npu", vendors)
    assert pytorch.started_module() is not vendors
