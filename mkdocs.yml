# The manual as a site. `./dev docs` builds it, and `./dev docs serve` shows it.
site_name: cairn
site_dir: build/site
strict: true
hooks: [scripts/manual/hooks.py]
extra_css: [site.css]
extra: {generator: false}

# Under `strict`, each of these fails the build.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
not_in_nav: /repository/

theme:
  name: material
  font: false # The theme would load its fonts from another host.
  icon: {logo: material/layers-triple}
  features: [content.code.copy, navigation.footer, search.highlight]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default, primary: blue grey}
    - {media: "(prefers-color-scheme: dark)", scheme: slate, primary: blue grey}

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search:
      separator: '[\s\-.,:;/=()\[\]{}"]+'
  - mkdocstrings:
      handlers:
        python:
          # The sources are only read, so nothing has to be compiled first.
          paths: [client/python]
          options:
            allow_inspection: false
            filters: ["!^_"]
            merge_init_into_class: true
            separate_signature: true
            show_attribute_values: false
            show_bases: false
            show_if_no_docstring: true
            show_root_toc_entry: false
            show_signature_annotations: true
            show_source: false

nav:
  - Home: index.md
  - concepts.md
  - install.md
  - Tutorial: tutorial.md
  - How to:
      - how-to/slurm.md
      - how-to/own-model.md
      - how-to/language-model.md
      - how-to/from-sisyphus.md
      - how-to/deploy.md
  - Writing experiments:
      - writing/experiments.md
      - writing/python.md
      - Job kinds: writing/kinds.md
      - writing/ids.md
      - writing/jobs.md
      - writing/environments.md
      - writing/staging.md
  - Running them:
      - running/cli.md
      - running/dashboard.md
      - running/scheduling.md
      - running/workspace.md
      - running/clusters.md
      - running/notifications.md
      - running/cards.md
      - gpus.md
  - Speech:
      - speech/corpora.md
      - speech/labels.md
      - speech/training.md
      - speech/waveforms.md
      - speech/modules.md
      - speech/transducers.md
      - speech/attention.md
      - speech/language-models.md
      - speech/search.md
      - speech/scoring.md
      - speech/returnn.md
      - speech/sisyphus.md
  - Export:
      - export/export.md
      - export/capture.md
      - export/deployment.md
  - Operators:
      - ops/ops.md
      - ops/custom-ops.md
  - Python API:
      - api/cairn.md
      - api/job.md
      - api/export.md
      - api/ops.md
      - api/sisyphus.md
  - The project:
      - performance.md
      - untested.md
      - architecture.md
      - repository/CONTRIBUTING.md
      - repository/CHANGELOG.md
