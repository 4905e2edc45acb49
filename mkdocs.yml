site_name: conceptserve
site_description: Train, export and serve concept models that an expert can correct.
# Plain file names, so that the built site also opens from a folder.
use_directory_urls: false
hooks: [docs/hooks.py]
exclude_docs: |
  hooks.py
  __pycache__/

theme:
  name: material
  font: false # The default fonts come from another host.
  features: [content.code.copy, navigation.footer, navigation.sections]
extra_css: [site.css]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search
  - autorefs: { link_titles: false } # A title would show the name's private module.
  - mkdocstrings:
      handlers:
        python:
          paths: [cli, client, dataio, evaluate, export, runtime, server, train]
          options:
            docstring_style: google
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Glossary: glossary.md
  - Building a model:
      - Data: data.md
      - Tasks: tasks.md
      - Images: images.md
      - Texts: texts.md
      - Signals: signals.md
      - Graphs: graphs.md
      - Few concept labels: few-labels.md
      - Phrases: phrases.md
      - Discovery: discovery.md
      - A sentence as the explanation: sentences.md
      - Rules and graphs: knowledge.md
      - Training: training.md
      - Model families: families.md
      - Importing: importing.md
      - Bundles: bundles.md
      - Evaluating: evaluating.md
      - Signing off: sign-off.md
      - Adapting: adapting.md
      - Auditing a model: auditing.md
  - Using a model:
      - The API: api.md
      - The guard: guard.md
      - Reviewing: reviewing.md
      - Cases: cases.md
  - Running a server:
      - Serving: serving.md
      - Operating a server: operating.md
      - Performance: performance.md
  - Worked examples:
      - An agent: agent.md
      - Breadth-first search: search.md
  - Reference:
      - The command: reference/command.md
      - Python: reference/python.md
      - Results: results.md
  - Developing:
      - Architecture: architecture.md
      - Adding a family: adding-a-family.md
