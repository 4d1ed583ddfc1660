import pytest
import torch

from contour_node.anatomy.body import find_body
from contour_node.inference.engine import Engine
from contour_node.models.installed import Models
from contour_node.models.network import UNet
from contour_node.models.weights import load_networks
from tests.support.imported import import_results, recorded_results
from tests.support.phantoms import textured


@pytest.fixture(params=["head-neck", "residual"])
def model(request, tmp_path):
    if request.param == "head-neck":
        return Models(tmp_path).get("head-neck")
    return import_results(recorded_results("residual"), tmp_path / "m", "nnunet")


def torch_state():
    return {
        "random": torch.get_rng_state().tolist(),
        "device": torch.get_default_device(),
        "dtype": torch.get_default_dtype(),
        "threads": torch.get_num_threads(),
        "gradients": torch.is_grad_enabled(),
        "autocast": torch.is_autocast_enabled("cpu"),
        "autocast dtype": torch.get_autocast_dtype("cpu"),
    }


def layout(network):
    return {
        name: (tensor.stride(), tensor.dtype, tensor.device, tensor.requires_grad)
        for name, tensor in network.state_dict(keep_vars=True).items()
    }


def test_loading_and_running_a_model_leaves_torch_as_it_was(model):
    volume = textured("ct")
    before = torch_state()
    Engine("cpu").segment(model, volume, find_body(volume), wanted=set())
    assert torch_state() == before


def test_loaded_weights_lie_in_memory_as_a_new_networks_do(model):
    loaded = load_networks(model)[0]
    assert layout(loaded) == layout(UNet(model.manifest))
