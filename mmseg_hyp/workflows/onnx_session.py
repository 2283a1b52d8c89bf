"""Running an ONNX file on images, in the layout and the dtype that it declares.

Shapes: N images of H x W pixels with C bands.
"""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mmseg_hyp.errors import InputError

_DTYPES = {
    'tensor(float)': np.float32,
    'tensor(float16)': np.float16,
    'tensor(double)': np.float64,
    'tensor(uint8)': np.uint8,
}
#: The numbers of bands by which the channel axis of an input is recognised.
_USUAL_BANDS = (1, 3)
_FATAL_ONLY = 4


class OnnxSession:
    """An ONNX file with one input, which is a batch of images.

    Attributes:
        metadata: The file's own metadata.
        output_names: The names of its outputs.
        takes_bytes: Whether its input is uint8.
        is_channels_last: Whether its input is (N, H, W, C), and not (N, C, H, W).
        bands: Its C.
        size: Its H and W, if they are fixed.
    """

    def __init__(self, file: str) -> None:
        self.file, self._session = file, _open(file)
        self.metadata = self._session.get_modelmeta().custom_metadata_map
        self.output_names = [output.name for output in self._session.get_outputs()]

        inputs = self._session.get_inputs()
        if len(inputs) != 1 or len(inputs[0].shape) != 4:
            found = ' and '.join(f'{part.name} {part.shape}' for part in inputs) or 'nothing'
            raise InputError(
                f'{file} takes {found}: export it with one input, of shape (N, 3, H, W) or '
                '(N, H, W, 3), or call it in a function and give that to mmseg_hyp.evaluate'
            )
        self._input = inputs[0]
        if self._input.type not in _DTYPES:
            raise InputError(
                f'{file} takes a {self._input.type}: export it with a float or uint8 input'
            )
        self.takes_bytes = _DTYPES[self._input.type] is np.uint8

        shape = [length if isinstance(length, int) else None for length in self._input.shape]
        self.is_channels_last = shape[3] in _USUAL_BANDS and shape[1] not in _USUAL_BANDS
        if self.is_channels_last:
            shape.insert(1, shape.pop())
        batch_size, bands, height, width = shape
        self._batch_size, self.bands = batch_size or 1, bands or 3
        if bool(height) != bool(width):
            raise InputError(
                f'{file} takes {self._input.shape}, with only one side of the image fixed: export '
                'it with both sides fixed, or with both free'
            )
        self.size = (height, width) if height and width else None

    def run(self, image: Tensor, names: Sequence[str]) -> list[Any]:
        """Return the named outputs for one image (1, C, H, W). A fixed batch gets copies of it."""
        batch = image.expand(self._batch_size, -1, -1, -1)
        if self.is_channels_last:
            batch = batch.movedim(1, 3)
        if self.takes_bytes:
            batch = batch.round()
        values = np.ascontiguousarray(batch.numpy(), _DTYPES[self._input.type])
        try:
            return self._session.run(list(names), {self._input.name: values})
        except Exception as error:  # ONNX Runtime's errors share no other base class.
            raise InputError(
                f'the file fails on an input of shape {values.shape}. If its sides must be '
                'multiples of a number, give --size-divisor. If it was traced for one size, '
                f'export it with that size fixed. ONNX Runtime says: {error}'
            ) from None


def _open(file: str) -> Any:
    try:
        import onnxruntime
    except ImportError:
        raise InputError('testing an ONNX file needs more: pip install onnxruntime') from None
    path = Path(file).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f'there is no ONNX file {file}')
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = torch.get_num_threads()
    settings.log_severity_level = _FATAL_ONLY  # Its errors are raised too.
    providers: list[Any] = ['CPUExecutionProvider']
    if (
        torch.cuda.is_available()
        and 'CUDAExecutionProvider' in onnxruntime.get_available_providers()
    ):
        gpu = {'device_id': int(os.environ.get('LOCAL_RANK', 0))}
        providers.insert(0, ('CUDAExecutionProvider', gpu))
    try:
        return onnxruntime.InferenceSession(path, settings, providers)
    except Exception as error:  # ONNX Runtime's errors share no other base class.
        raise InputError(
            f'{file} cannot be loaded. It may be cut short, lack the file of its weights, or need '
            f'a newer onnxruntime. ONNX Runtime says: {error}'
        ) from None
