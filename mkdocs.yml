site_name: mmseg_hyp
use_directory_urls: false  # so that the built pages also open from disk
exclude_docs: |
  /_site/*.py
  __pycache__/
hooks: [docs/_site/home_page.py]
extra_css: [_site/style.css]

theme:
  name: readthedocs
  highlightjs: false  # it would load from a CDN; Pygments highlights the code instead
  navigation_depth: 2

# `make docs` builds in strict mode, where each of these warnings fails the build.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Overview: index.md
  - Get started:
      - Install: install.md
      - Tutorial: tutorial.md
  - Segmentation:
      - Use your own data: own-data.md
      - Use labels at any level: group-labels.md
      - Find unknown objects: unknown-objects.md
      - Use the street-scene datasets: data.md
      - Choose a backbone: backbones.md
      - Choose a head and a hierarchy: models.md
      - Train a model: training.md
      - Evaluate a model: evaluation.md
      - Compare runs, with intervals: intervals.md
      - Calibrate, predict and export: deployment.md
      - Work with images of any size: resolution.md
      - Use any model in plain PyTorch: pytorch.md
  - Regression:
      - Any task, in plain PyTorch: regression.md
      - Horizon lines: horizon.md
      - Stereo disparity: stereo.md
      - Stereo data: stereo-data.md
      - Prediction sets and depth: prediction-sets.md
  - Evidence:
      - Results: results.md
      - The study of heads: head-study.md
      - Speed and memory: speed.md
      - Analyse and reproduce: analysis.md
      - Differences from the papers: differences.md
  - Python reference:
      - Plain PyTorch: reference/pytorch.md
      - Prediction: reference/prediction.md
      - Hierarchies: reference/hierarchy.md
      - Hyperbolic classifier: reference/geometry.md
      - Regression by classification: reference/rbc.md
      - Types for configs: reference/configs.md
      - Tasks: reference/task.md
  - Development:
      - Architecture: development.md

markdown_extensions:
  - pymdownx.highlight:
      noclasses: true
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            allow_inspection: false  # read the source, and never import it
            extensions: [docs/_site/docstrings.py]
            docstring_style: google
            docstring_section_style: list
            docstring_options:
              warn_missing_types: false
            filters: ['!^_']
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
