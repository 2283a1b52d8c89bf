"""Your own folder of images and masks, with the CamVid recipe. See ``docs/tutorial.md``."""

_base_ = '../camvid/flat_euc_r18.py'

# The settings that are None are read from the folder.
model = dict(decode_head=dict(num_classes=None))
val_evaluator = dict(hierarchy=None)
test_evaluator = dict(hierarchy=None)

folder = dict(type='Folder', data_root='data/own')
train_dataloader = dict(dataset=folder)
val_dataloader = dict(dataset=folder)
test_dataloader = dict(dataset=folder)
