"""Bringing the results files of earlier releases up to the current format."""

from typing import Any

#: Format 1 did not describe its scores. These are all that it could hold.
#: Each has a label, a unit, whether higher is better, and its table.
_FORMAT_1_SCORES = {
    'cwECE_top1': ('top-label calibration error by class', 'percent', False, 'Calibration error'),
    'cwECE': ('class-wise calibration error', 'percent', False, 'Calibration error'),
    'ECE': ('expected calibration error', 'percent', False, None),
    'mIoU': ('mean intersection over union', 'percent', True, 'Accuracy'),
    'mAcc': ('mean class accuracy', 'percent', True, 'Accuracy'),
    'aAcc': ('pixel accuracy', 'percent', True, 'Accuracy'),
    'mDice': ('mean Dice coefficient', 'percent', True, None),
    'mFscore': ('mean F-score', 'percent', True, None),
    'mPrecision': ('mean precision', 'percent', True, None),
    'mRecall': ('mean recall', 'percent', True, None),
    'AUC': ('area under the curve of horizon errors', 'percent', True, None),
    'CRPS': ('continuous ranked probability score', 'bins', False, None),
    'EPE': ('end-point error', 'pixels', False, None),
    '1PE': ('errors above 1 pixel', 'percent', False, None),
    '3PE': ('errors above 3 pixels', 'percent', False, None),
    'D1': ('errors above 3 pixels and 5%', 'percent', False, None),
    'AUSE': ('sparsification error by entropy', 'percent', False, None),
    'AUSE_variance': ('sparsification error by variance', 'percent', False, None),
    'AUSE_max': ('sparsification error by the largest probability', 'percent', False, None),
}


def migrate_results(results: dict[str, Any]) -> None:
    """Update the content of a results file in memory. No score changes."""
    if results['format_version'] == 1:
        keys = {key: None for entry in results['domains'].values() for key in entry['metrics']}
        results['scores'] = {
            key: {
                'label': label,
                'unit': unit,
                'higher_is_better': higher_is_better,
                'table': table,
                'summarises_reliability': name == 'ECE',
            }
            for name, (label, unit, higher_is_better, table) in _FORMAT_1_SCORES.items()
            for key in keys
            if key.rpartition('/')[2] == name
        }
        results['format_version'] = 2
