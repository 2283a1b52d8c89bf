"""The last row of Tables 2 and 7: hinge-W1 against the 5 x 5 multimodal target."""

_base_ = 'hinge_psmnet.py'

model = dict(head=dict(neighbourhood=5))
