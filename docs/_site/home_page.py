"""An MkDocs hook that makes the README the home page, so that its links are checked too."""

import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

#: A link to a file beside the README, such as CONTRIBUTING.md, which the site does not contain.
_LINK_OUTSIDE_DOCS = re.compile(r'\[([^\]]+)\]\([A-Z]+\.md\)')


def on_files(files: Files, config: MkDocsConfig) -> Files:
    readme = Path(config.config_file_path).with_name('README.md').read_text(encoding='utf-8')
    page = _LINK_OUTSIDE_DOCS.sub(r'\1', readme).replace('](docs/', '](')
    files.append(File.generated(config, 'index.md', content=page))
    return files
