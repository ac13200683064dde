# Written by `lfpatch ci --write`. What it builds comes from patches/manifest.toml and recipes/.
name: lfpatch

on:
  push:
    branches: [main, master]
    tags: ["v[0-9]*"]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  TAG: ${{ github.ref_type == 'tag' && github.ref_name || '' }}

jobs:
  check:
    runs-on: ubuntu-24.04
    outputs:
      matrix: ${{ steps.plan.outputs.matrix }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Build lfpatch
        env:
          LFPATCH_GIT: ${{ vars.LFPATCH_GIT }}
          LFPATCH_REV: ${{ vars.LFPATCH_REV }}
        run: |
          cargo install --locked --root "$RUNNER_TEMP/tool" LFPATCH_SOURCE
          echo "$RUNNER_TEMP/tool/bin" >> "$GITHUB_PATH"
      - uses: actions/upload-artifact@v4
        with:
          name: tool
          path: ${{ runner.temp }}/tool/bin/lfpatch
      - name: Check the set
        run: |
          lfpatch check
          lfpatch docs --check
          lfpatch ci --check
      - name: Package the patches
        run: lfpatch package --patches-only ${TAG:+--tag="$TAG"}
      - name: Plan the jobs
        id: plan
        run: |
          matrix=$(lfpatch ci)
          echo "matrix=$matrix" >> "$GITHUB_OUTPUT"

  build:
    name: ${{ matrix.target }} ${{ matrix.release }} ${{ matrix.shard }}
    needs: check
    runs-on: ${{ matrix.runner }}
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.check.outputs.matrix) }}
    env:
      RELEASE: ${{ matrix.release }}
      TARGET: ${{ matrix.target }}
      SHARD: ${{ matrix.shard }}
      TASKS: ${{ matrix.tasks }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v4
        with:
          name: tool
          path: ${{ runner.temp }}/tool
      - name: Install lfpatch
        run: |
          chmod +x "$RUNNER_TEMP/tool/lfpatch"
          echo "$RUNNER_TEMP/tool" >> "$GITHUB_PATH"
      - name: Build
        run: lfpatch build --release="$RELEASE" --target="$TARGET"
      - name: Run the tasks
        if: matrix.package && matrix.tasks != ''
        run: |
          mapfile -t tasks <<< "$TASKS"
          for task in "${tasks[@]}"; do
            lfpatch test --release="$RELEASE" --target="$TARGET" --task="$task"
          done
      - name: Run the gates
        if: matrix.gate
        run: lfpatch matrix --run --release="$RELEASE" --target="$TARGET" --shard="$SHARD"
      - name: Package
        if: matrix.package
        run: lfpatch package --no-patches --release="$RELEASE" --target="$TARGET" ${TAG:+--tag="$TAG"}
      - name: Rebuild, and compare
        if: matrix.package && (env.TAG != '' || strategy.job-index == 0)
        run: |
          shopt -s nullglob
          lfpatch verify --rebuild dist/*.tar.gz dist/*.zip
      - uses: actions/upload-artifact@v4
        if: matrix.package
        with:
          name: dist-${{ strategy.job-index }}
          path: |
            SET_FOLDER/dist/*
            !SET_FOLDER/dist/SHA256SUMS
      - uses: actions/upload-artifact@v4
        if: failure()
        with:
          name: logs-${{ strategy.job-index }}
          path: SET_FOLDER/build/**/build.log

  publish:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v4
        with:
          name: tool
          path: ${{ runner.temp }}/tool
      - uses: actions/download-artifact@v4
        with:
          pattern: dist-*
          merge-multiple: true
          path: SET_FOLDER/dist
      - name: Add the patches and the sums
        run: |
          chmod +x "$RUNNER_TEMP/tool/lfpatch"
          "$RUNNER_TEMP/tool/lfpatch" package --patches-only --tag="$TAG"
      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$TAG" --verify-tag --generate-notes dist/*
