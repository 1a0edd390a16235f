site_name: fastopt
site_dir: build/site
use_directory_urls: false  # so that the pages work from the disk, with no server
hooks: [docs/hooks.py]
exclude_docs: |
  *.py
  __pycache__/
theme:
  name: material
  font: false
  features: [navigation.sections, navigation.footer, content.code.copy]
validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn
markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            show_bases: false
            heading_level: 3
            separate_signature: true
            merge_init_into_class: true
            members_order: source
            docstring_section_style: list
            docstring_options: {warn_missing_types: false}
nav:
  - Start:
      - index.md
      - install.md
      - tutorial.md
      - glossary.md
  - Guides:
      - tables.md
      - reading-tables.md
      - training.md
      - models.md
      - data.md
      - optimizers.md
      - processes.md
      - torch.md
      - jax.md
      - scikit-learn.md
      - own-framework.md
      - gpu.md
  - Reference:
      - commands.md
      - reference/training.md
      - reference/data.md
      - reference/optimizers.md
      - reference/frameworks.md
      - formats.md
      - changelog.md
  - The project:
      - results.md
      - benchmarks.md
      - architecture.md
      - contributing.md
