"""Holding classes out, and scoring how well uncertainty finds them."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn import functional

from mmseg_hyp import HierarchyScores, Predictor, evaluate
from mmseg_hyp.checkpoints.model_spec import ModelSpec
from mmseg_hyp.checkpoints.reading import read_checkpoint
from mmseg_hyp.errors import InputError
from mmseg_hyp.tasks.segmentation.datasets.catalogue import Cityscapes
from mmseg_hyp.tasks.segmentation.metric import HierarchyMetric
from mmseg_hyp.tasks.segmentation.unknown_classes import notes_on_unknown
from tests import folders
from tests.helpers import command
from tests.test_devices import prediction
from tests.test_error_scores import sorted_detection

KEYS = ('AUROC_unknown', 'AP_unknown', 'FPR95_unknown')
TREE = {'ground': ['road'], 'vehicle': ['car', 'bus']}


def measures_of(logits):
    """The measures (N, H, W) that need only the logits (N, K, H, W)."""
    probabilities = logits.double().softmax(1)
    return {
        'max_prob': 1 - probabilities.amax(1),
        'entropy': torch.special.entr(probabilities).sum(1),
        'max_logit': -logits.amax(1),
    }


def assert_scores(found, measures, is_unknown, tolerance):
    for name, values in measures.items():
        expected = sorted_detection(values.flatten(), is_unknown.flatten().long())
        scores = [float(found[f'{name}/{key}']) for key in KEYS]
        assert scores == pytest.approx(expected, abs=tolerance), name


@pytest.mark.parametrize(('scale', 'shift'), [(1, 0), (0.3, 0), (1, -20), (2, 30)])
def test_scores_agree_with_sorting_at_any_scale(device, scale, shift):
    labels = torch.tensor([0, 1, 2, 7, 255])[torch.randint(5, (2, 90, 100))]
    logits = torch.randn(2, 3, 90, 100) * torch.where(labels == 7, 1, 3).unsqueeze(1)
    logits = scale * logits + shift
    found = HierarchyScores(TREE, unknown_index=7).to(device)(logits.to(device), labels.to(device))
    measures = {name: values[labels != 255] for name, values in measures_of(logits).items()}
    assert_scores(found, measures, labels[labels != 255] == 7, 0.5)
    ignoring = HierarchyScores(TREE)(logits, labels.masked_fill(labels == 7, 255))
    torch.testing.assert_close({key: found[key].cpu() for key in ignoring}, ignoring)


@pytest.mark.parametrize('value', [2, 255, 3, -1, 'car'])
def test_the_unknown_index_needs_a_value_of_its_own(value):
    with pytest.raises(InputError, match='give a label value from 3'):
        HierarchyScores(TREE, unknown_index=value, group_labels={3: 'vehicle'})


def marking_metric():
    metric = HierarchyMetric(backoff=True)
    metric.dataset_meta = {'marked_classes': ['dog']}
    return metric


def test_counting_unknown_pixels_does_not_wait_for_the_device():
    sample, metric = prediction('meta'), marking_metric()
    metric.process({}, [{**sample, 'gt_unknown': sample['gt_sem_seg']['data'][0] == 255}])
    assert not metric.results


def test_values_that_the_bins_cannot_tell_apart_get_a_note():
    sample, metric = prediction('cpu'), marking_metric()
    sample['coarse_logits'].coarse.add_(1e4)
    metric.process({}, [{**sample, 'gt_unknown': sample['gt_sem_seg']['data'][0] == 255}])
    assert metric.evaluate(1)['max_logit/AUROC_unknown'] == 50
    notes = list(notes_on_unknown(metric.total.unknown, ['dog']))
    assert [note.split()[0] for note in notes if 'nearly equal' in note] == ['max_logit']


@pytest.mark.parametrize('are_probabilities', [False, True])
def test_logarithms_of_probabilities_get_a_note(are_probabilities):
    sample, metric = prediction('cpu'), marking_metric()
    if are_probabilities:
        coarse = sample['coarse_logits'].coarse
        coarse.copy_(coarse.log_softmax(0))
    metric.process({}, [{**sample, 'gt_unknown': sample['gt_sem_seg']['data'][0] == 255}])
    metric.evaluate(1)
    notes = ' '.join(notes_on_unknown(metric.total.unknown, ['dog']))
    assert ('only repeats max_prob' in notes) == are_probabilities


def test_a_published_dataset_takes_its_own_names_and_those_of_classes(tmp_path):
    ids = np.uint8([[7, 26, 30, 0]])  # road, car, trailer, unlabelled
    folders.save(folders.photo(ids % 3), tmp_path / 'leftImg8bit/val/a/a_leftImg8bit.png')
    folders.save(ids, tmp_path / 'gtFine/val/a/a_gtFine_labelIds.png')
    pipeline = [
        {'type': step} for step in ('LoadImageFromFile', 'LoadAnnotations', 'PackSegInputs')
    ]
    dataset = Cityscapes(
        tmp_path, pipeline=pipeline, unknown=['Car', 'trailer'], marks_unknown=True
    )
    sample = dataset[0]['data_samples']
    assert sample.gt_sem_seg.data.tolist() == [[[0, 255, 255, 255]]]
    assert sample.gt_unknown.tolist() == [[False, True, True, False]]
    assert dataset.metainfo['unlabelled_classes'] == ['car']


def noisy(values, path):
    noise = np.random.default_rng(int(path.name)).integers(30, size=(*values.shape, 3))
    folders.save(folders.photo(values) + noise.astype(np.uint8), path.with_suffix('.png'))


@pytest.fixture(scope='module')
def held_out(tmp_path_factory):
    """A folder, and the work directory of a hyperbolic model that was trained without its pears."""
    root = folders.write_folder(tmp_path_factory.mktemp('fruit'), noisy, count=2)
    run, config = tmp_path_factory.mktemp('run'), 'configs/own/flat_hyp_r18.py'
    assert folders.train(root, run, '--fp32', '--unknown', 'pear', steps=10, config=config) == 0
    # The flag is left out here, so the class has to come from the checkpoint.
    assert folders.train(root, run, '--fp32', '--resume', steps=12, config=config) == 0
    return root, run, config


def plain_measures(run, files):
    """Compute the four measures of some images from the whole network's features and logits."""
    model = Predictor(run, 'cpu').model
    features = []
    model.decode_head.conv_seg.register_forward_pre_hook(lambda _, given: features.extend(given))
    images = [torch.tensor(np.array(Image.open(file))).permute(2, 0, 1).flip(0) for file in files]
    logits = model(model.data_preprocessor({'inputs': images})['inputs'], mode='tensor')
    maps = torch.cat([logits, features[0].norm(dim=1, keepdim=True)], 1)
    maps = functional.interpolate(maps, images[0].shape[1:], mode='bilinear')
    return {**measures_of(maps[:, :-1]), 'norm': -maps[:, -1]}


def test_a_held_out_class_is_not_learned_and_its_test_needs_no_flag(held_out, tmp_path, capsys):
    root, run, config = held_out
    assert ModelSpec.stored_in(read_checkpoint(run)).unknown_classes == ['pear']
    (entry,) = folders.score(run, tmp_path, '--data-root', root, config=config).values()
    level = entry['levels']['L0']
    assert level['per_class']['pixels'] == [2048, 2048, 0]
    assert level['classes_in_mean']['mIoU'] == ['background', 'apple']

    files = sorted(root.glob('images/val/*'))
    is_pear = torch.from_numpy(np.stack([folders.ids(100), folders.ids(101)]) == 2)
    assert_scores(entry['metrics'], plain_measures(run, files), is_pear, 1.5)
    assert (Predictor(run)(files[0]).labels[0] != 2).all()

    headline, errors, unknown = (
        line for line in capsys.readouterr().out.splitlines() if line.startswith('| domain')
    )
    assert (headline.count('|'), 'AURC' in errors, 'AP_unknown' in unknown) == (10, True, True)
    assert any('33.33% of the labelled pixels' in note for note in entry['notes'])
    assert 'Finding unknown objects' in (tmp_path / 'report.html').read_text()


@pytest.mark.usefixtures('without_report')
def test_a_folder_may_have_classes_that_the_model_lacks(held_out, tmp_path, capsys):
    _, run, config = held_out
    root = folders.write_folder(tmp_path / 'other', noisy, tree=None, count=1)
    (root / 'class_ids.csv').write_text('id,name\n0,background\n1,apple\n2,plum\n')
    flags = ['--domains', f'other={root}']
    for more, message in (
        ([], 'name them with --unknown'),
        (['--unknown', 'plum', 'plume'], "no label 'plume'"),
    ):
        assert command('test', config, run, *flags, *more, *folders.NETWORK) == 1
        assert message in capsys.readouterr().err
    entry = folders.score(run, tmp_path, *flags, '--unknown', 'plum', config=config)['other']
    is_plum = torch.from_numpy(folders.ids(100) == 2)
    assert_scores(entry['metrics'], plain_measures(run, [root / 'images/val/0.png']), is_plum, 1.5)


@pytest.mark.usefixtures('without_report')
def test_evaluate_takes_a_model_without_the_unknown_class(tmp_path):
    def model(images):  # It knows black and red, so it is unsure of the green pears.
        red, green, _ = images.unbind(1)
        return torch.stack([125 - red - green / 2, red - 125], 1) / 20

    domain = f'a={folders.write_folder(tmp_path, count=1)}'
    results = evaluate(model, domain, classes=['background', 'apple'], unknown='pear')
    scores = results['domains']['a']['metrics']
    assert [scores[f'max_logit/{key}'] for key in KEYS] == pytest.approx([100, 100, 0])
    assert scores['L0/mIoU'] == 100
    assert 'norm/AUROC_unknown' not in scores


def test_predictions_have_the_map_that_a_test_scores(held_out, tmp_path):
    root, run, _ = held_out
    file = root / 'images/val/0.png'
    for measure, expected in plain_measures(run, [file]).items():
        result = Predictor(run, uncertainty=measure)(file)
        assert result.uncertainty == pytest.approx(expected[0].numpy(), abs=1e-4)
        result.save(tmp_path / '0')
    assert Predictor(run)(file).uncertainty is None

    assert command('infer', run, file, '--uncertainty', 'norm', '--out', tmp_path) == 0
    grey, values = (
        np.array(Image.open(path)) for path in sorted(tmp_path.glob('0/*_uncertainty.*'))
    )
    assert (values == result.uncertainty).all()
    assert (grey.flat[values.argmin()], grey.flat[values.argmax()]) == (0, 255)
    with pytest.raises(InputError, match='one of max_prob, entropy'):
        Predictor(run, uncertainty='energy')


def test_the_norms_of_tiles_are_joined_as_their_logits_are(held_out):
    image = np.tile(folders.photo(folders.ids(0)), (3, 3, 1))
    predictor = Predictor(held_out[1], resolution='tile:64', uncertainty='norm')
    joined = predictor(image).uncertainty
    # The first tile alone decides the pixels that no other tile covers.
    assert joined[:48, :48] == pytest.approx(predictor(image[:64, :64]).uncertainty[:48, :48])
    assert joined.shape == image.shape[:2]
