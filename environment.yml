name: pdisco
channels:
  - conda-forge
  - nodefaults
dependencies:
  # Left open, Python's version pulls in an old PyTorch.
  - python=3.11
  - accelerate>=1.6,<2
  - anywidget>=0.9
  - filelock>=3.12
  - huggingface_hub>=0.34
  - imagecodecs>=2024.9.22
  - ipykernel>=6.29
  - ipywidgets>=8.1,<9
  - jinja2>=3.1
  - jupyter-book>=1.0.4,<2
  - jupyterlab>=4.2,<5
  - jupytext>=1.17
  - matplotlib-base>=3.9
  - numpy>=2
  - pandas>=2.2
  - papermill>=2.7,<2.8
  - pillow>=11.3
  - platformdirs>=4
  - pycocotools>=2.0.8
  - pydantic>=2.9,<3
  - pytorch>=2.7,<3
  - requests>=2.32
  - safetensors>=0.5
  - scikit-learn>=1.5
  - scipy>=1.13
  - seaborn>=0.13
  - threadpoolctl>=3.5
  - tifffile>=2024.8.30
  - timm>=1.0.21,<2
  - torchvision>=0.22,<1
  - tqdm>=4.66
  - pip
  - pip:
      - --editable .[book]
