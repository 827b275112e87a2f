"""Between a stored model and its torch networks."""

from collections.abc import Callable, Mapping

import safetensors.torch
from safetensors import SafetensorError

from qpmihc.core.errors import InputError
from qpmihc.models.card import MAIN, ModelCard, NetworkSpec
from qpmihc.models.colorae import ColorAE
from qpmihc.models.folder import Model
from qpmihc.models.network import Network
from qpmihc.models.pix2pix import Generator
from qpmihc.models.unet import FastUNet
from qpmihc.models.vgg import VggUNet

ARCHITECTURES: dict[str, Callable[..., Network]] = {
    "fast-unet": FastUNet,
    "vgg-unet": VggUNet,
    "colorae": ColorAE,
    "pix2pix": Generator,
}


def build(spec: NetworkSpec) -> Network:
    return ARCHITECTURES[spec.architecture](**spec.options)


def unpack(model: Model, name: str = MAIN) -> Network:
    """One of the model's networks, with its weights, ready to predict."""
    try:
        network = build(model.card.networks[name])
        weights = safetensors.torch.load(model.weights)
        network.load_state_dict({key: weights[f"{name}.{key}"] for key in network.state_dict()})
    except (SafetensorError, KeyError, TypeError, RuntimeError):
        raise InputError(
            f"The weights of the model {model.name} are damaged, or do not belong to its model.json. "
            "Copy the whole folder again, or train it again."
        ) from None
    return network.eval()


def pack(card: ModelCard, networks: Mapping[str, Network]) -> Model:
    weights = {
        f"{name}.{key}": tensor.cpu().contiguous()
        for name, network in networks.items()
        for key, tensor in network.state_dict().items()
    }
    return Model(card, safetensors.torch.save(weights))
