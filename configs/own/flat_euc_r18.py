"""Your own folder of images and masks, with the CamVid recipe. See ``docs/tutorial.md``."""

_base_ = '../camvid/flat_euc_r18.py'

# What is None comes from the folder.
model = dict(decode_head=dict(num_classes=None))
val_evaluator = dict(hierarchy=None)
test_evaluator = dict(hierarchy=None)

own = dict(type='Folder', data_root='data/own')
train_dataloader = dict(dataset=own)
val_dataloader = dict(dataset=own)
test_dataloader = dict(dataset=own)
