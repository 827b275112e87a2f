site_name: qpmihc
strict: true
theme:
  name: readthedocs
  highlightjs: false
validation:
  omitted_files: warn
  anchors: warn
exclude_docs: |
  *.py
  __pycache__
nav:
  - Start: index.md
  - How to:
      - install.md
      - ihc.md
      - annotating.md
      - qupath-scripts.md
      - run.md
      - report.md
      - corrections.md
      - training.md
      - compartments.md
      - evaluate.md
      - spatial.md
      - gates.md
      - cohorts.md
      - snapshots.md
      - stitch.md
      - register.md
      - virtual-stain.md
  - Concepts:
      - regions.md
      - spatial-definitions.md
      - flags.md
      - unlike-images.md
  - Reference:
      - commands.md
      - python.md
      - python-reference.md
      - columns.md
      - images.md
      - qupath-files.md
      - models.md
      - troubleshooting.md
  - Background:
      - benchmarks.md
      - papers.md
      - architecture.md
