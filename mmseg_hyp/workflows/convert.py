"""The authors' released weights, as a checkpoint and a config of ours."""

import io
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import torch
from mmengine import Config
from mmengine.registry import init_default_scope
from mmseg.datasets import CityscapesDataset
from mmseg.registry import MODELS
from torch import Tensor

from mmseg_hyp.checkpoints.model_spec import ModelSpec
from mmseg_hyp.checkpoints.outputs import check_outputs, write_outputs
from mmseg_hyp.checkpoints.reading import new_metadata, read_checkpoint, weights_of
from mmseg_hyp.config.loading import load_config
from mmseg_hyp.errors import InputError, abbreviate
from mmseg_hyp.utils.settings import shipped_configs
from mmseg_hyp.workflows.release_kinds import detect_kind

#: Up to this norm of an offset, the release's second clip, which Eq. 11 lacks, never acts.
_LARGEST_OFFSET = 0.6
_CDN_NAMES = {
    r'feature_extraction\.': lambda match: 'backbone.',
    r'(dres\d\.)': lambda match: f'neck.{match[1]}',
    r'classif(\d)\.': lambda match: f'head.scores.{int(match[1]) - 1}.',
    r'semantic(\d)\.': lambda match: f'head.offsets.{int(match[1]) - 1}.',
}


@dataclass(frozen=True)
class Conversion:
    """What was converted: the model's kind, its feature map if it has one, and its new config."""

    kind: str
    feature_map: str | None
    config: Path


def convert(kind: str | None, source: str, out: Path, feature_map: str | None = None) -> Conversion:
    """Write the checkpoint ``out`` and, beside it, its config. Other files there are moved aside.

    Args:
        kind: ``'flat_hyp'``, ``'flat_euc'``, ``'hssn'`` or ``'cdn'``, which must be the file's
            kind, or ``None`` to accept any of them.
        source: The released file.
        out: The new checkpoint.
        feature_map: The map of a hyperbolic model. The default is that of the published weights:
            ``'clip'`` for DeepLabV3+, and ``'exponential'`` for OCRNet.
    """
    if out.suffix == '.py':
        raise InputError(f'{out} would be the config: name the checkpoint, such as {out.stem}.pth')
    config_path = out.with_suffix('.py')
    check_outputs([out, config_path], inputs=[source])
    checkpoint = read_checkpoint(source)
    found_kind, evidence = detect_kind(checkpoint)
    if kind not in (None, found_kind):
        raise InputError(
            f'{source} is not a {kind} release: {evidence}. Leave out the kind to convert it as '
            f'{found_kind}'
        )
    kind = found_kind
    if feature_map is not None and kind != 'flat_hyp':
        raise InputError(f'a feature map applies to hyperbolic models, but {source} is {kind}')

    weights = weights_of(checkpoint)
    config, weights = _cdn(weights) if kind == 'cdn' else _segmentor(kind, weights)
    if kind == 'flat_hyp':
        feature_map = _set_feature_map(config, feature_map)
    init_default_scope(config.default_scope)
    wanted = MODELS.build(config.model).state_dict()
    for name, value in wanted.items():  # what older files lack, and what records our settings
        if name.endswith(('num_batches_tracked', '_extra_state')):
            weights.setdefault(name, value)
    shared = wanted.keys() & weights.keys()
    problems = {
        'missing': wanted.keys() - shared,
        'left over': weights.keys() - shared,
        'of another shape': {name for name in shared if weights[name].shape != wanted[name].shape},
    }
    if found := [
        f'{label}: {abbreviate(sorted(names))}' for label, names in problems.items() if names
    ]:
        raise InputError(f'{source} is not a {kind} release. Keys {"; ".join(found)}')

    classes = {} if kind == 'cdn' else CityscapesDataset.METAINFO
    metadata = new_metadata(model_spec=ModelSpec.from_config(config.to_dict(), classes).to_json())
    meta = {'dataset_meta': classes, 'mmseg_hyp': metadata}
    stream = io.BytesIO()
    torch.save({'meta': meta, 'state_dict': weights}, stream)
    write_outputs({out: stream.getvalue(), config_path: config.pretty_text.encode()})
    return Conversion(kind, feature_map, config_path)


def _set_feature_map(config: Config, feature_map: str | None) -> str:
    """Set the hyperbolic head's map, by default to that of the published weights, and return it."""
    head = config.model.decode_head
    if isinstance(head, list):  # OCRNet is a cascade of heads
        head, default = head[-1], 'exponential'
    else:
        default = 'clip'
    head.feature_map = feature_map or default
    return head.feature_map


def _cdn(weights: Mapping[str, Tensor]) -> tuple[Config, dict[str, Tensor]]:
    def renamed(name: str) -> str:
        for pattern, replacement in _CDN_NAMES.items():
            name = re.sub(f'^{pattern}', replacement, name)
        return name

    config = load_config(shipped_configs() / 'stereo/cdn_psmnet.py')
    return config, {renamed(name): value for name, value in weights.items()}


def _segmentor(kind: str, weights: Mapping[str, Tensor]) -> tuple[Config, dict[str, Tensor]]:
    cascade = any(name.startswith('decode_head.1.') for name in weights)
    network = 'ocrnet_hr48' if cascade else 'deeplabv3plus_r101'
    config = load_config(shipped_configs() / f'{kind}_{network}.py')
    config.model.backbone.init_cfg = None
    if not cascade:
        config.model.backbone.type = 'ResNetV1d'

    classifier = 'decode_head.1.conv_seg.' if cascade else 'decode_head.conv_seg.'
    unused = [r'^ball\.', r'\.step$', r'^(normals|offsets)$']
    if kind != 'hssn':
        unused.append(r'\.proj_head\.')
    if kind == 'flat_hyp':
        unused.append(f'^{re.escape(classifier)}')
    kept = {key: value for key, value in weights.items() if not re.search('|'.join(unused), key)}
    if kind == 'flat_hyp' and {'offsets', 'normals'} <= weights.keys():
        offsets, normals = weights['offsets'].detach(), weights['normals'].detach()
        norms = torch.linalg.vector_norm(offsets, dim=-1, keepdim=True)
        if norms.max() > _LARGEST_OFFSET:
            raise InputError(
                f'an offset has norm {norms.max():.2f}. Past {_LARGEST_OFFSET}, the released code '
                'clips where Eq. 11 does not, so the logits would differ'
            )
        # The release has 2 where Eq. 11 has 2 / (1 - |r|²).
        kept.update(
            {f'{classifier}offsets': offsets, f'{classifier}normals': normals * (1 - norms**2)}
        )
    return config, kept
