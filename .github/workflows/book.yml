name: Tests and book

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu

jobs:
  test:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: make lint test test-all
        env:
          PDISCO_TEST_HUB: "1"

  # This job needs Pages to be switched on: Settings > Pages > Source: GitHub Actions.
  book:
    if: github.event_name == 'push'
    needs: test
    runs-on: ubuntu-latest
    permissions:
      contents: read
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.pages.outputs.page_url }}
    concurrency: pages
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: actions/cache@v5
        with:
          path: |
            ~/.cache/pdisco
            ~/.cache/huggingface
          # The book shows whatever photos are on disk, so the cache follows that variable too.
          key: data-${{ vars.PUBLISH_DATA_SET_PHOTOS }}-${{ hashFiles('pdisco/_support/catalogue.py') }}
      # The terms of Flowers and CUB may not let you publish their photos. If they do, set the
      # repository variable PUBLISH_DATA_SET_PHOTOS to true.
      - run: make ${{ vars.PUBLISH_DATA_SET_PHOTOS == 'true' && 'book-with-photos' || 'book' }}
      - uses: actions/upload-pages-artifact@v5
        with:
          path: _build/html
      - id: pages
        uses: actions/deploy-pages@v5
