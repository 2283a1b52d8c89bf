"""Any vision backbone of the ``transformers`` library, for images of any size."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmengine.model import BaseModule
from mmseg.registry import MODELS
from torch import Tensor, nn

from mmseg_hyp.engine.transformers_files import config_of, read_architecture, read_weights
from mmseg_hyp.engine.weight_fit import adapt_input_weights
from mmseg_hyp.errors import InputError

#: The stride of the last stage of ResNet, ConvNeXt, Swin and their like.
_PYRAMID_STRIDE = 32
_DEFAULT_OUTPUTS = 4


@MODELS.register_module()
class TransformersBackbone(BaseModule):
    """A model from the Hugging Face Hub or a local folder, such as DINOv2, ConvNeXt or Swin.

    Images are resized to a whole number of patches, so every feature map covers the whole image.

    Args:
        name: The model's name on the Hub, or its folder.
        out_indices: The stages whose features are returned. The stem is stage 0, and each layer of
            a plain vision transformer is a stage. The default is the last four.
        frozen_stages: The stem and this many stages are not trained; -1 trains the stem too.
            With ``'all'``, nothing is trained.
        input_scale: Images are enlarged by this factor, which gives finer features at more cost.
        with_image: Whether the input itself is returned too, before the feature maps.
        in_channels: The number of bands.
        pretrained: Whether ``init_weights`` loads the model's weights.
        architecture: The result of ``read_architecture``. The commands fill this in, so that a
            checkpoint needs no download.

    Attributes:
        channels: The number of channels of each output.
        cache: If set, it is asked for the feature maps of each batch. See ``FeatureCache``.
    """

    def __init__(
        self,
        name: str | None = None,
        out_indices: Sequence[int] | None = None,
        frozen_stages: int | str = -1,
        input_scale: float = 1.0,
        with_image: bool = False,
        in_channels: int = 3,
        pretrained: bool = True,
        architecture: str | None = None,
    ) -> None:
        from transformers import AutoBackbone

        super().__init__()
        if not (architecture or name):
            raise InputError('TransformersBackbone needs the name of a model, or its folder')
        if not (isinstance(input_scale, int | float) and input_scale > 0):
            raise InputError(f'input_scale must be a positive number, got {input_scale!r}')
        self.name, self.pretrained, self.in_channels = name, pretrained, in_channels
        self.input_scale, self.with_image = input_scale, with_image
        self.architecture = architecture or read_architecture(str(name))

        config = config_of(self.architecture)
        self.num_stages = len(config.stage_names) - 1
        self.out_indices = self._chosen_stages(out_indices)
        config.out_indices = self.out_indices
        self._pretrained_config = copy.deepcopy(config)
        config.num_channels = in_channels
        self.model: Any = AutoBackbone.from_config(config)
        self.channels = [in_channels] * with_image + list(self.model.channels)
        is_pyramid = hasattr(config, 'depths') or not hasattr(config, 'patch_size')
        self.stride: int = _PYRAMID_STRIDE if is_pyramid else config.patch_size
        self.cache: Callable[[Tensor], Sequence[Tensor]] | None = None
        self._freeze(frozen_stages)
        self.train()

    def _chosen_stages(self, out_indices: Sequence[int] | None) -> list[int]:
        if out_indices is None:
            return list(range(1, self.num_stages + 1))[-_DEFAULT_OUTPUTS:]
        stages = list(out_indices)
        if not stages or stages != sorted({*stages} & {*range(self.num_stages + 1)}):
            raise InputError(
                f'out_indices must be stages from 0 to {self.num_stages}, in rising order, got '
                f'{out_indices}'
            )
        return stages

    def _stage_modules(self) -> nn.ModuleList:
        lists = (module for module in self.model.modules() if isinstance(module, nn.ModuleList))
        return next(
            (modules for modules in lists if len(modules) == self.num_stages), nn.ModuleList()
        )

    def stages_of_parameters(self) -> dict[nn.Parameter, int]:
        """Return each parameter's stage. The norms of the outputs belong to the last one read."""
        inside = {
            parameter: stage
            for stage, module in enumerate(self._stage_modules(), start=1)
            for parameter in module.parameters()
        }
        stages, outside = {}, 0
        for parameter in self.model.parameters():
            if parameter in inside:
                outside = self.out_indices[-1]
            stages[parameter] = inside.get(parameter, outside)
        return stages

    def _freeze(self, frozen_stages: Any) -> None:
        last_frozen = self.num_stages if frozen_stages == 'all' else frozen_stages
        if last_frozen not in range(-1, self.num_stages + 1):
            raise InputError(
                f"frozen_stages must be 'all' or a number from -1 to {self.num_stages}, got "
                f'{frozen_stages!r}'
            )
        for parameter, stage in self.stages_of_parameters().items():
            parameter.requires_grad_(last_frozen < stage <= self.out_indices[-1])
        if self.is_frozen or not torch.is_grad_enabled():
            return
        # Distributed training fails on a parameter that gets no gradient, such as a mask token.
        trained = [parameter for parameter in self.parameters() if parameter.requires_grad]
        total = sum(each.sum() for each in self.eval().feature_maps(self.blank_image()))
        assert isinstance(total, Tensor)
        gradients = torch.autograd.grad(total, trained, allow_unused=True)
        for parameter, gradient in zip(trained, gradients, strict=True):
            parameter.requires_grad_(gradient is not None)

    def blank_image(self) -> Tensor:
        """Return a batch of one small image, with which to try the model."""
        side = round(4 * self.stride / self.input_scale)
        return next(self.parameters()).new_zeros(1, self.in_channels, side, side)

    @property
    def is_frozen(self) -> bool:
        return not any(parameter.requires_grad for parameter in self.parameters())

    def train(self, mode: bool = True) -> 'TransformersBackbone':
        """Keep the frozen parts in evaluation mode, without dropout or new batch statistics."""
        super().train(mode)
        for module in self.model.modules():
            parameters = list(module.parameters())
            if parameters and not any(parameter.requires_grad for parameter in parameters):
                module.eval()
        return self

    def init_weights(self) -> None:
        """Load the pretrained weights. The first convolution is adapted to the number of bands."""
        if not (self.pretrained and self.name):
            return
        weights = read_weights(self.name, type(self.model), self._pretrained_config)
        for key, wanted in self.model.state_dict().items():
            if weights[key].shape != wanted.shape:
                weights[key] = adapt_input_weights(weights[key], wanted.shape[1])
        self.model.load_state_dict(weights)

    def input_size(self, size: Sequence[int]) -> list[int]:
        """Return the height and width at which the model sees an image of this size."""
        # This rounds in integers, which an exported graph with free sizes can do too.
        scale, stride = round(self.input_scale * 1200), self.stride * 1200
        return [
            torch.sym_max((side * scale + stride // 2) // stride, 1) * self.stride for side in size
        ]

    def feature_maps(self, images: Tensor) -> Sequence[Tensor]:
        """Run the model, whether or not there is a cache."""
        resized = F.interpolate(images, self.input_size(images.shape[2:]), mode='bilinear')
        return self.model(resized).feature_maps

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        maps = (self.cache or self.feature_maps)(images)
        return (images, *maps) if self.with_image else tuple(maps)
