"""Your own folder of images and masks, on a frozen DINOv2. See ``docs/tutorial.md``."""

_base_ = '../camvid/flat_euc_dinov2.py'

# The settings that are None are read from the folder.
model = dict(decode_head=dict(num_classes=None))
val_evaluator = dict(hierarchy=None)
test_evaluator = dict(hierarchy=None)
train_cfg = dict(max_iters=None)

# This gives max_iters. Each tile of a large image counts as an image.
training_length = dict(
    cpu=dict(steps_per_image=6, least=300, most=2000),
    gpu=dict(steps_per_image=12, least=1000, most=20000),
)

folder = dict(type='Folder', data_root='data/own')
train_dataloader = dict(dataset=folder)
val_dataloader = dict(dataset=folder)
test_dataloader = dict(dataset=folder)
