"""The baseline of Tables 2 and 7: softmax and plain W1, as CDN was released."""

_base_ = 'hinge_psmnet.py'

model = dict(head=dict(normalisation='softmax', hinge=0))
