"""Your own folder of views and disparities, with the Middlebury recipe. See ``docs/stereo.md``."""

_base_ = 'middlebury.py'

folder = dict(type='StereoFolder', data_root='data/own_stereo')
train_dataloader = dict(dataset=folder)
val_dataloader = dict(dataset=folder)
test_dataloader = dict(dataset=folder)
