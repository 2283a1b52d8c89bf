import shutil
import sys
import zipfile

from tests.helpers import REPOSITORY, run


def test_the_mathematics_and_the_reports_load_nothing_of_openmmlab():
    modules = (
        'geometry',
        'rbc',
        'rbc.stereo',
        'hierarchy',
        'evaluation',
        'models.hssn_losses',
        'reporting.report',
        'cli',
    )
    program = (
        f'import sys, {", ".join(f"mmseg_hyp.{module}" for module in modules)}\n'
        'print(sorted({"mmseg", "mmengine", "mmcv"} & set(sys.modules)))'
    )
    assert run(sys.executable, '-c', program).strip() == '[]'


def test_the_wheel_holds_the_command_the_data_and_the_configs(tmp_path, streets):
    source = tmp_path / 'source'
    for folder in ('mmseg_hyp', 'configs'):
        shutil.copytree(
            REPOSITORY / folder, source / folder, ignore=shutil.ignore_patterns('__pycache__')
        )
    for name in ('pyproject.toml', 'setup.py', 'MANIFEST.in', 'README.md'):
        shutil.copy(REPOSITORY / name, source)
    wanted = {
        path.relative_to(source).as_posix().removeprefix('mmseg_hyp/')
        for path in source.glob('*/**/*.*')
    }
    # By way of the source distribution, as a release is built.
    run(sys.executable, '-m', 'build', '--no-isolation', '--outdir', tmp_path, source)
    with zipfile.ZipFile(next(tmp_path.glob('*.whl'))) as wheel:
        assert wanted <= {name.removeprefix('mmseg_hyp/') for name in wheel.namelist()}
        wheel.extractall(tmp_path / 'site')
    assert (
        'mmseg-hyp = mmseg_hyp.cli:main'
        in next(tmp_path.glob('site/*/entry_points.txt')).read_text()
    )

    program = 'import sys, mmseg_hyp.cli as c; print(c.__file__); sys.exit(c.main())'
    arguments = ['train', 'configs/synthetic/flat_hyp_tiny.py', '--smoke', '--data-root', streets]
    output = run(
        sys.executable, '-c', program, *arguments, cwd=tmp_path, PYTHONPATH=str(tmp_path / 'site')
    )
    assert str(tmp_path / 'site') in output
    assert (tmp_path / 'work_dirs/flat_hyp_tiny/smoke/iter_3.pth').is_file()


def test_the_package_imports_beside_a_clone_of_its_own_name(tmp_path):
    (tmp_path / 'mmseg_hyp').mkdir()
    run(sys.executable, '-c', 'from mmseg_hyp import __version__', cwd=tmp_path, PYTHONPATH='')


def test_labels_are_read_without_opencv():
    """Threads read them before workers are forked, which OpenCV's locks do not survive."""
    program = 'import sys, mmseg_hyp.data.samples; print("cv2" in sys.modules)'
    assert run(sys.executable, '-c', program).strip() == 'False'


def test_the_classifier_imports_with_a_torch_that_has_no_torchscript():
    program = (
        'import torch; vars(torch.jit).pop("script", None)\n'
        'from mmseg_hyp import GyroplaneClassifier\n'
        'print(GyroplaneClassifier(2, 3)(torch.ones(1, 2)).shape, hasattr(torch.jit, "script"))'
    )
    assert run(sys.executable, '-c', program).strip() == 'torch.Size([1, 3]) False'
