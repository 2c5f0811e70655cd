site_name: optim
site_dir: build/site
strict: true
use_directory_urls: false  # so that the pages open from the disk
exclude_docs: "*.py"
hooks: [docs/hooks.py]

theme:
  name: readthedocs
  highlightjs: false  # it would come from the network

validation:
  omitted_files: warn
  anchors: warn

markdown_extensions: [tables, pymdownx.superfences]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [., kernels]
          options:
            extensions: [docs/hooks.py:RuntimeDocstrings]
            filters: ["!^_"]
            inherited_members: true
            members_order: [__all__, source]
            merge_init_into_class: true
            separate_signature: true
            show_root_toc_entry: false
            heading_level: 2
            show_bases: false
            show_source: false
            docstring_section_style: list
            # tests/test_docstrings.py checks the arguments against the real signatures.
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}

nav:
  - Home: index.md
  - Manual:
      - choosing.md
      - steps.md
      - solvers.md
      - linear-models.md
      - switching.md
      - command-line.md
      - scaling.md
      - benchmarks.md
  - Reference:
      - reference/optim.md
      - reference/schedules.md
      - reference/losses.md
      - reference/sklearn.md
      - reference/scipy.md
      - reference/dask.md
      - reference/torch.md
  - Inside:
      - architecture.md
      - linear-solvers.md
      - extending.md
