site_name: expfam
site_dir: build/site
use_directory_urls: false  # so that the site can be read from disk
exclude_docs: site/*.py

theme:
  name: readthedocs
  highlightjs: false
  navigation_depth: 3
extra_css: [site/style.css]

nav:
  - Start:
      - Tutorial: index.md
      - Overview: overview.md
      - examples.md
      - coming-from.md
  - Distributions:
      - fitting.md
      - families.md
      - censoring.md
      - uncertainty.md
      - tails.md
      - solvers.md
      - custom.md
  - Larger models:
      - regression.md
      - latent.md
      - hmm.md
      - bayesian.md
      - structure.md
      - undirected.md
      - inference.md
  - Data and tools:
      - plots.md
      - files.md
      - large.md
      - saving.md
      - sklearn.md
      - command-line.md
  - Reference:
      - api.md
      - benchmarks.md
      - architecture.md
      - changelog.md
      - Licence: licence.md

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - attr_list
  - pymdownx.superfences
  - pymdownx.highlight:
      noclasses: true
  - toc:
      permalink: "#"

hooks: [docs/site/includes.py, docs/site/reference.py]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            # docs/site/reference.py writes the headings, and picks the members.
            members: false
            show_root_toc_entry: false
            show_bases: false
            show_source: false
            docstring_style: numpy
            docstring_section_style: list
            # A family's constructor is made from its parameters, where no reader of source sees it.
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
