"""Runs two ranks in a process that has not loaded OpenMMLab, for ``test_plain_pytorch.py``."""

import json
import multiprocessing
import random
import sys

import torch
from torch import distributed

import mmseg_hyp


def as_rows(logits, labels):
    """Make 21 small images from the first one."""
    logits = torch.nn.functional.interpolate(logits[:1], (21, labels.shape[2]))
    return logits[0].transpose(0, 1), labels[0, torch.arange(21) % labels.shape[1]]


def regression_scores(logits, share=slice(None)):
    """Score the logits as bins, with a label that depends on them."""
    bins = mmseg_hyp.BinnedRegression.uniform(0, 1, logits.shape[1], dim=1)
    scores = {'AUSE': mmseg_hyp.AUSE(bins), 'CRPS': mmseg_hyp.CRPS(bins)}
    for metric in scores.values():
        metric.update(logits[share], logits[share, 0].sigmoid())
    return {name: float(metric.compute()) for name, metric in scores.items()}


def score(rank, folder):
    distributed.init_process_group('gloo', f'file://{folder}/store', rank=rank, world_size=2)
    logits, labels = torch.load(f'{folder}/batch.pt')
    share = slice(0, 1) if rank else slice(1, None)
    scores = mmseg_hyp.HierarchyScores('cityscapes')
    scores.update(logits[share], labels[share])
    result = {key: float(value) for key, value in scores.compute().items()}
    result['pixels'] = sum(map(sum, scores.levels()['L0']['confusion']))
    dealt = mmseg_hyp.HierarchyScores('cityscapes', intervals=True)
    dealt.update(*(part[rank::2] for part in as_rows(logits, labels)))
    result['low'] = dealt.intervals()['L0/ECE'][0]
    result |= regression_scores(logits, share)
    torch.save(result, f'{folder}/{rank}.pt')
    distributed.destroy_process_group()


if __name__ == '__main__':
    for name in set(mmseg_hyp.__all__) - {'Predictor', 'evaluate'}:
        getattr(mmseg_hyp, name)
    fork = multiprocessing.get_context('fork')
    ranks = [fork.Process(target=score, args=(rank, sys.argv[1])) for rank in range(2)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join()
    loaded = sorted({'mmseg', 'mmengine', 'mmcv'} & set(sys.modules))
    state = random.getstate()
    assert callable(mmseg_hyp.evaluate)
    print(json.dumps({'loaded': loaded, 'import_drew_numbers': random.getstate() != state}))
