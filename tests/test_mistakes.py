"""Limits, and mistakes on the command line."""

import struct
import sys
import zlib

import pytest

from mmseg_hyp.cli import build_parser
from mmseg_hyp.data.labels import PolygonLabel
from mmseg_hyp.hierarchy import Hierarchy
from mmseg_hyp.rbc.stereo import read_disparity
from tests.helpers import NARROW, TINY, command, run

#: In 2 GB more than the imports take.
CAPPED = """
import resource, sys
from mmseg_hyp.hierarchy import Hierarchy
from mmseg_hyp.data.images import read_image
from pathlib import Path
used = int(Path('/proc/self/statm').read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**31,) * 2)
for path in sorted(Path(sys.argv[1]).iterdir()):
    try:
        (read_image if path.suffix == '.png' else Hierarchy.load)(path)
    except ValueError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != 'linux', reason='reads /proc')
def test_input_past_a_limit_is_refused_under_a_memory_cap(tmp_path):
    def chunk(content):
        return (
            struct.pack('>I', len(content) - 4) + content + struct.pack('>I', zlib.crc32(content))
        )

    header = b'IHDR' + struct.pack('>IIBBBBB', 60_000, 60_000, 8, 2, 0, 0, 0)
    (tmp_path / '1.png').write_bytes(b'\x89PNG\r\n\x1a\n' + chunk(header) + chunk(b'IDAT'))
    (tmp_path / '2.yaml').write_text(f'all: {list(range(2049))}')
    (tmp_path / '3.yaml').write_text('{a: ' * 33 + '[x]' + '}' * 33)
    (tmp_path / '4.yaml').write_text('a: [b]\n' * 200_000)
    bomb = (f'a{n}: &a{n} [*a{n - 1}, *a{n - 1}]' for n in range(1, 60))
    (tmp_path / '5.yaml').write_text('\n'.join(['a0: &a0 [x]', *bomb]))
    (tmp_path / '6.yaml').write_text('a: &a [*a]')
    causes = ['179 megapixels', 'limit of 2048', 'deeper than 32', '1 MB', 'alias', 'alias']
    lines = run(sys.executable, '-c', CAPPED, tmp_path).splitlines()
    assert all(cause in line for cause, line in zip(causes, lines, strict=True))


def test_polygons_and_disparities_have_the_limit_of_an_image(tmp_path):
    (tmp_path / 'a.json').write_text('{"imgWidth": 20000, "imgHeight": 20000, "objects": []}')
    with pytest.raises(ValueError, match=r'a\.json is past the limit'):
        PolygonLabel(tmp_path / 'a.json', table=None).read()
    (tmp_path / 'a.pfm').write_text('Pf\n20000 20000\n-1\n')
    with pytest.raises(ValueError, match=r'a\.pfm is past the limit'):
        read_disparity(tmp_path / 'a.pfm')


def test_a_tree_at_the_limits_loads():
    groups = [f'group {depth}' for depth in range(32)]
    tree = [str(leaf) for leaf in range(2048)]
    for group in groups:
        tree = {group: tree}
    assert Hierarchy.load(tree).sizes == (2048, *[1] * 32)


@pytest.mark.parametrize(
    ('typed', 'value'),
    [
        ('mÿ runs/run (2)/a  b.pth', 'mÿ runs/run (2)/a  b.pth'),
        ('[traffic light, sky ]', ['traffic light', 'sky']),
        ('[(1, 2), ( 3, None )]', [(1, 2), (3, None)]),
        (' 1e-3', 1e-3),
    ],
)
def test_an_option_keeps_the_spaces_within_its_value(typed, value):
    line = ['train', 'any.py', '--cfg-options', f'key={typed}', '--cfg-options', 'other=a b']
    assert build_parser().parse_args(line).cfg_options == {'key': value, 'other': 'a b'}


@pytest.mark.parametrize(
    ('line', 'message'),
    [
        ('train TINY --cfg-options model.backbone.depth=7', 'invalid depth'),
        ('train TINY --cfg-options model.decode_head.typo=1', 'typo'),
        ('train TINY --hierarchy voc --data-root STREETS', "unknown class 'aeroplane'"),
        ('train TINY --cfg-options trian_cfg.max_iters=1', 'is it train_cfg?'),
        ('train NARROW --data-root STREETS', 'generates its data'),
        ('train TINY --data-root STREETS --cfg-options model.decode_head.num_classes=20', 'is 20'),
        ('train TINY --smoke --work-dir RUN', 'holds a real run'),
        ('train NARROW --hierarchy voc', 'for segmentation models'),
        ('train configs/own/hssn_r18.py', 'hierarchy.yaml'),
        ('test NARROW STEREO --domains cityscapes', 'choose from kitti2012'),
        ('test NARROW STEREO --protocol paper', 'does not support --protocol'),
        ('test NARROW STEREO --cfg-options model.head.bin_width=4', 'does not fit'),
        ('test TINY STREETS', 'no checkpoint in'),
        ('calibrate TINY TRAINED --data-root STREETS --accuracy 0.95', 'in percent'),
        ('calibrate TINY TRAINED --data-root STREETS --accuracy 95', 'at least 10 labelled'),
        ('calibrate TINY TRAINED --data-root STREETS --confidence 95', 'give --accuracy too'),
        ('calibrate TINY TRAINED --out TRAINED', 'must name a new file'),
        ('calibrate TINY STEREO --data-root STREETS', 'does not fit'),
        ('calibrate configs/stereo/hinge_psmnet.py STEREO', 'name one with --domain'),
        ('infer TRAINED nowhere', 'no image or folder nowhere'),
        ('infer TRAINED .', 'no images in'),
        ('infer TINY STREETS', 'not a checkpoint'),
        ('infer TRAINED STREETS --threshold 90', 'from 0 to 1'),
        ('infer TRAINED STREETS --device abacus', 'cannot be used'),
        ('infer STEREO STREETS', '--right'),
        ('infer STEREO STREETS --baseline 0.1', 'both the focal length and the baseline'),
        ('infer STEREO STREETS --focal-length 0 --baseline 1', 'must be a positive number'),
        ('infer TRAINED STREETS --focal-length 700 --baseline 1', 'which is for stereo'),
        ('calibrate TINY TRAINED --data-root STREETS --coverage 90', 'not support --coverage'),
        ('calibrate NARROW STEREO --coverage 0.9', 'in percent'),
        ('convert_checkpoint cdn TRAINED new.py', 'would be the config'),
        ('convert_checkpoint cdn TRAINED new.pth', 'not a cdn release'),
        (
            'analyze embeddings TINY TRAINED --data-root STREETS --classes raod',
            "no pixel is 'raod'",
        ),
        ('analyze parent_bias NARROW STEREO', 'flat segmentation models'),
        ('analyze compare TINY TRAINED --data-root STREETS --images zzz', '0 images match'),
        ('analyze hierarchy nothing', 'neither a file nor a preset'),
        ('reproduce table-1', '--list'),
        ('reproduce bias-table-1 --data kitti=x', 'NAME=DIR'),
    ],
)
def test_a_mistake_ends_in_a_short_message(
    line, message, trained, stereo_checkpoint, streets, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr('tempfile.tempdir', str(tmp_path))
    paths = dict(
        TINY=TINY, NARROW=NARROW, TRAINED=trained, STEREO=stereo_checkpoint, STREETS=streets
    )
    paths['RUN'] = trained.parent
    assert command(*(paths.get(word, word) for word in line.split())) == 1
    error = capsys.readouterr().err
    assert message in error and 'Traceback' not in error and len(error) < 2000
