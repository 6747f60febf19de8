name: e2e

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 4 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  prove:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    env:
      # Only the step that pushes is given the token itself.
      CAN_PUSH: ${{ (vars.NODEPROOF_SERVER || secrets.NODEPROOF_SERVER) != '' && secrets.NODEPROOF_TOKEN != '' }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false

      - name: Get Rust
        run: |
          rustup toolchain install 1.95 --profile minimal
          rustup override set 1.95

      - uses: actions/cache@v4
        with:
          path: |
            ~/.cargo/registry
            target
          key: e2e-${{ runner.os }}-${{ hashFiles('Cargo.lock') }}

      - name: Prove the workers
        # Less than the job has, so that there is time to upload a run that hangs.
        timeout-minutes: 35
        run: cargo xtask e2e --no-fallback

      - name: Upload the run
        if: always()
        uses: actions/upload-artifact@v4
        with:
          name: nodeproof-run-${{ github.run_attempt }}
          path: nodeproof-runs
          if-no-files-found: error

      - name: Push the run, and link to it
        if: always() && env.CAN_PUSH == 'true' && hashFiles('nodeproof-runs/*/events.jsonl') != ''
        env:
          NODEPROOF_SERVER: ${{ vars.NODEPROOF_SERVER || secrets.NODEPROOF_SERVER }}
          NODEPROOF_TOKEN: ${{ secrets.NODEPROOF_TOKEN }}
        run: cargo xtask push latest
