"""Tiny ``transformers`` models with random weights, saved as the Hub has them."""

import json

import torch
import transformers

_PYRAMID = dict(hidden_sizes=[4, 8, 12, 16], depths=[1, 1, 1, 1])
SETTINGS = {
    'dinov2': dict(
        hidden_size=8, num_hidden_layers=4, num_attention_heads=2, patch_size=14, image_size=56
    ),
    'convnext': _PYRAMID,
    'resnet': dict(embedding_size=4, layer_type='basic', **_PYRAMID),
    'swin': dict(embed_dim=4, depths=[1, 1, 1, 1], num_heads=[1, 1, 2, 2], window_size=2),
    'vit': dict(hidden_size=8, num_hidden_layers=1, num_attention_heads=2, intermediate_size=8),
}


def save_model(folder, kind='dinov2', seed=0):
    """Save an image classifier, whose weights have other names than its backbone's."""
    torch.manual_seed(seed)
    config = transformers.AutoConfig.for_model(kind, **SETTINGS[kind])
    model = transformers.AutoModelForImageClassification.from_config(config).eval()
    model.save_pretrained(folder)
    statistics = {'image_mean': [0.5, 0.4, 0.2], 'image_std': [0.2, 0.4, 0.5]}
    (folder / 'preprocessor_config.json').write_text(json.dumps(statistics))
    return model
