# Fuzzes a zoo every night, and goes red on whatever its baseline does not know.
# To use it in your repository, change the two lines marked "yours". docs/nightly.md has the rest.
name: Nightly

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:
    inputs:
      seed:
        description: The seed of a run to repeat
        required: false

permissions:
  contents: read

env:
  ZOO: .github/nightly-zoo.toml # yours
  TITOFUZZ_PACKAGE: . # yours: what pip should install
  FUZZ_SECONDS: 600
  # New each night, and the same for all shards and for a job that is run again.
  SEED: ${{ inputs.seed || github.run_id }}

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3]
    env:
      SHARD: ${{ matrix.shard }}
      SHARDS: ${{ strategy.job-total }}
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.15"
      # Nothing is pinned, so that a new release of transformers is checked on the night it comes out.
      - name: Install
        run: pip install "$TITOFUZZ_PACKAGE"
      - name: Restore the corpus and the downloads
        id: cache
        uses: actions/cache/restore@v6
        with:
          path: |
            .titofuzz/corpus
            .titofuzz/fixed
            ~/.cache/huggingface/hub
          key: titofuzz-${{ matrix.shard }}-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: titofuzz-${{ matrix.shard }}-
      - name: Check
        env:
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
        run: >-
          titofuzz check --zoo "$ZOO" --shard "$SHARD/$SHARDS" --seed "$SEED" --time "$FUZZ_SECONDS"
          --json "shards/$SHARD.json"
      # actions/cache would save nothing on a red night.
      - name: Save the corpus and the downloads
        if: ${{ !cancelled() }}
        uses: actions/cache/save@v6
        with:
          path: |
            .titofuzz/corpus
            .titofuzz/fixed
            ~/.cache/huggingface/hub
          key: ${{ steps.cache.outputs.cache-primary-key }}
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: shard-${{ matrix.shard }}
          path: shards/
          overwrite: true

  report:
    needs: check
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.15"
      - name: Install
        run: pip install "$TITOFUZZ_PACKAGE"
      - uses: actions/download-artifact@v8
        with:
          pattern: shard-*
          path: shards
          merge-multiple: true
      - name: Merge
        run: >-
          titofuzz merge shards/*.json --json report/report.json --html report/report.html
          --junit report/junit.xml --markdown report/summary.md
      - name: Summarise
        if: ${{ !cancelled() }}
        run: cat report/summary.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: report
          path: report/
          overwrite: true
