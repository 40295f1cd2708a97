site_name: latentinv
site_dir: outputs/site
theme:
  name: readthedocs
  highlightjs: false
hooks: [scripts/site_pages.py]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            merge_init_into_class: true
            docstring_style: null
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - Overview: index.md
  - Getting started:
      - choosing.md
      - running.md
      - own-data.md
      - diagnostics.md
      - python.md
      - glossary.md
  - Tutorials:
      - tutorials/microscope.md
      - tutorials/ct.md
      - tutorials/mri.md
      - tutorials/colour.md
      - tutorials/matlab.md
      - tutorials/operator.md
  - Instruments:
      - cameras.md
      - volumes.md
      - ct.md
      - mri.md
  - Going further:
      - sweeps.md
      - comparing.md
      - baselines.md
      - likelihoods.md
      - uncertain-operators.md
      - extending.md
  - Method and results:
      - method.md
      - large-images.md
      - any-size.md
      - gallery.md
      - performance.md
      - benchmarks.md
  - Reference:
      - configuration.md
      - reference.md
      - formats.md
      - files.md
      - api.md
      - changelog.md
  - Development:
      - architecture.md
      - contributing.md
