site_name: gnnkit
site_description: Graph neural networks on PyTorch, with fast kernels and nothing to compile
site_dir: build/site
use_directory_urls: false # so that the site also opens straight from the disk
strict: true
exclude_docs: "*.py\n__pycache__"
validation: { omitted_files: warn, absolute_links: warn, unrecognized_links: warn, anchors: warn }
hooks: [docs/hooks/repository.py, docs/hooks/reference.py]
watch: [gnnkit, README.md]
extra_css: [style.css]

theme:
  name: material
  font: false
  icon: { logo: material/graph-outline }
  features: [navigation.tabs, navigation.footer, navigation.indexes, content.code.copy, toc.follow]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default, primary: teal }
    - { media: "(prefers-color-scheme: dark)", scheme: slate, primary: teal }

markdown_extensions:
  - admonition
  - attr_list
  - tables
  - toc: { permalink: true, toc_depth: 3 }
  - pymdownx.highlight
  - pymdownx.superfences

plugins:
  - search
  - autorefs
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_section_style: list
            docstring_options: { returns_multiple_items: false, returns_named_value: false }
            inherited_members: true
            line_length: 80
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            show_symbol_type_heading: true

nav:
  - Start:
      - Overview: README.md
      - start/first-model.md
      - start/graphs.md
  - Guides:
      - guides/speed-up-pyg.md
      - guides/replace-torch-scatter.md
      - guides/from-pyg.md
      - guides/write-a-layer.md
      - guides/tables.md
      - guides/related-tables.md
      - guides/recommend.md
      - guides/molecules.md
      - guides/forces.md
      - guides/scale-up.md
      - guides/deploy.md
  - Topics:
      - topics/layers-and-models.md
      - topics/training.md
      - topics/datasets.md
      - topics/batches.md
      - topics/transforms.md
      - topics/heterogeneous.md
      - topics/saving.md
      - topics/plots.md
      - topics/command-line.md
      - gpu.md
  - Notebooks: [] # the hooks fill these two
  - Reference: []
  - performance.md
  - Internals:
      - internals/architecture.md
      - internals/formats.md
      - internals/encoders.md
      - CONTRIBUTING.md
  - CHANGELOG.md
