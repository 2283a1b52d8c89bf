"""Ships the top-level ``configs/`` inside the wheel. All other settings are in pyproject.toml."""

import shutil
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py


class BuildWithConfigs(build_py):
    def run(self) -> None:
        super().run()
        if not self.editable_mode:
            target = Path(self.build_lib, 'mmseg_hyp', 'configs')
            shutil.copytree('configs', target, dirs_exist_ok=True)


setup(cmdclass={'build_py': BuildWithConfigs})
